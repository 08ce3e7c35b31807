// Prints the float32 GFLOP/s that THREADS threads reach on multiply-adds that touch no memory.
// With a second argument, it prints their int8 GOP/s by the usual x86 instructions, or 0 on other CPUs.
// It is built for the machine at hand, with -march=native.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
constexpr long kSteps = 20'000'000;
constexpr int kTrials = 12;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// Enough independent chains to hide the latency. Volatile ends keep the compiler from solving them.
static void multiply_add() {
  volatile float seed = 1e-9f;
  const Vector tiny = Vector{} + seed;
  Vector chains[kChains];
  for (Vector& chain : chains) chain = Vector{} + seed;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain += chain * tiny;
  }
  Vector total{};
  for (const Vector& chain : chains) total += chain;
  for (int lane = 0; lane < kLanes; ++lane) seed = seed + total[lane];
}

#ifdef __AVX2__
using Words = int __attribute__((vector_size(sizeof(Vector))));

// Four products of bytes for each lane: one instruction with VNNI, and three without.
static void multiply_bytes() {
  Words chains[kChains] = {}, bytes = {}, product;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Words& chain : chains) {
#if defined(__AVX512VNNI__)
      asm volatile("vpdpbusd %2, %2, %0" : "+v"(chain), "=v"(product) : "v"(bytes));
#elif defined(__AVXVNNI__)
      asm volatile("%{vex%} vpdpbusd %2, %2, %0" : "+v"(chain), "=v"(product) : "v"(bytes));
#else
      asm volatile("vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
                   : "+v"(chain), "=&v"(product)
                   : "v"(bytes));
#endif
    }
  }
}
constexpr int kProductsOfALane = 4;
#else
static void multiply_bytes() {}
constexpr int kProductsOfALane = 0;
#endif

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::max(1, std::atoi(argv[1])) : 1;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> pool;
    for (int index = 0; index < threads; ++index) pool.emplace_back(argc > 2 ? multiply_bytes : multiply_add);
    for (std::thread& thread : pool) thread.join();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * threads * kSteps * kChains * kLanes / taken.count());
  }
  std::printf("%.1f\n", best * (argc > 2 ? kProductsOfALane : 1));
}
