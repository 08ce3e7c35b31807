// What the CPU and the system let this process run. The compilers' own checks know only some vendors.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fusematch::features {

#if defined(__x86_64__)

enum Register { kEax, kEbx, kEcx, kEdx };
constexpr uint32_t kYmm = 0x6, kZmm = 0xe6, kTmm = 0x60000;  // bits of XCR0

// A bit of CPUID, and the registers that the system must save when it switches threads.
struct Feature {
  unsigned leaf, subleaf;
  Register word;
  int bit;
  uint32_t state;
};

constexpr Feature osxsave{1, 0, kEcx, 27, 0};
constexpr Feature fma{1, 0, kEcx, 12, kYmm};
constexpr Feature f16c{1, 0, kEcx, 29, kYmm};
constexpr Feature avx2{7, 0, kEbx, 5, kYmm};
constexpr Feature avxvnni{7, 1, kEax, 4, kYmm};
constexpr Feature avx512f{7, 0, kEbx, 16, kZmm};
constexpr Feature avx512dq{7, 0, kEbx, 17, kZmm};
constexpr Feature avx512bw{7, 0, kEbx, 30, kZmm};
constexpr Feature avx512vl{7, 0, kEbx, 31, kZmm};
constexpr Feature avx512vnni{7, 0, kEcx, 11, kZmm};
constexpr Feature avx512bf16{7, 1, kEax, 5, kZmm};
constexpr Feature amxbf16{7, 0, kEdx, 22, kTmm};
constexpr Feature amxtile{7, 0, kEdx, 24, kTmm};
constexpr Feature amxint8{7, 0, kEdx, 25, kTmm};

inline bool is_listed(const Feature& feature) {
  unsigned words[4] = {};  // which stay zeros for a leaf that the CPU lacks
  __get_cpuid_count(feature.leaf, feature.subleaf, &words[kEax], &words[kEbx], &words[kEcx], &words[kEdx]);
  return words[feature.word] >> feature.bit & 1;
}

inline uint32_t saved_state() {
  uint32_t low = 0;
  if (is_listed(osxsave)) asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
#ifdef __APPLE__
  if ((low & kYmm) == kYmm) low |= kZmm;  // macOS starts to save these at their first use
#endif
  return low;
}

inline bool has(const Feature& feature) {
  return is_listed(feature) && (saved_state() & feature.state) == feature.state;
}

inline bool lists_amx() { return is_listed(amxtile) && is_listed(amxint8) && is_listed(amxbf16); }

// Linux wants to be asked once, for all threads. It refuses if one has a signal stack too small for the
// tiles. Windows makes room at their first use.
inline bool request_amx() {
#ifdef __linux__
  constexpr long kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) return false;
#endif
  return has(amxtile);
}

#elif defined(__aarch64__)

inline bool has_neon_dot() {
#ifdef __linux__
  return getauxval(AT_HWCAP) >> 20 & 1;  // HWCAP_ASIMDDP, which an old glibc does not name
#else
  return true;  // as on all of Apple's 64-bit computers
#endif
}

#endif

}  // namespace fusematch::features
