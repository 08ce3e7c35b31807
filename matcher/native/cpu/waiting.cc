#include "cpu/waiting.h"

#ifndef _WIN32
#include <sys/resource.h>
#endif

#include <chrono>
#include <thread>

namespace fusematch {
namespace {

constexpr int kSpins = 2000;
constexpr std::chrono::microseconds kNap{20};

#ifdef _WIN32
// Windows does not count a thread's preemptions, and its shortest sleep is a millisecond or more.
bool shares_its_core() { return false; }
#else
constexpr Index kWindowMicroseconds = 20000, kPreemptionsOfASharedCore = 2;

// Whether other work kept taking this thread's core during the last stretch of its CPU time.
bool shares_its_core() {
  thread_local Index time = 0, preemptions = 0;
  thread_local bool shares = false;
  rusage usage = {};
#ifdef RUSAGE_THREAD
  getrusage(RUSAGE_THREAD, &usage);
#else
  getrusage(RUSAGE_SELF, &usage);
#endif
  auto microseconds = [](const timeval& span) { return Index{span.tv_sec} * 1000000 + span.tv_usec; };
  const Index now = microseconds(usage.ru_utime) + microseconds(usage.ru_stime);
  if (now - time >= kWindowMicroseconds) {
    shares =
        (usage.ru_nivcsw - preemptions) * kWindowMicroseconds >= kPreemptionsOfASharedCore * (now - time);
    time = now, preemptions = usage.ru_nivcsw;
  }
  return shares;
}
#endif

}  // namespace

// A long wait may mean that the other thread has lost its core. Sleeping frees this one for it, where
// yielding would hand a whole time slice to another process. But a core that goes idle is slow to wake, above
// all under a busy hypervisor, so a thread that has its core to itself stays on it.
void wait_until(const std::atomic<Index>& counter, Index value, Prefetch wanted) {
  for (int spins = 0; counter.load(std::memory_order_acquire) < value;) {
    if (wanted.bytes > 0) {
      for (Index line = 0; line < 8; ++line, wanted.data += kLine, wanted.bytes -= kLine)
        __builtin_prefetch(reinterpret_cast<const void*>(wanted.data), 0, 2);
      continue;
    }
    if (spins == kSpins) {
      shares_its_core() ? std::this_thread::sleep_for(kNap) : std::this_thread::yield();
      continue;
    }
    ++spins;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

}  // namespace fusematch
