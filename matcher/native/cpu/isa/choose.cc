#include "cpu/isa/choose.h"

#include <cstdlib>

#include "program/error.h"

// The tests build the AVX-512 sources over an emulation, which runs anywhere.
#ifndef FUSEMATCH_CPU_HAS
#define FUSEMATCH_CPU_HAS(feature) __builtin_cpu_supports(feature)
#endif

namespace fusematch {
namespace {

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
#ifdef FUSEMATCH_AVX512
  if (FUSEMATCH_CPU_HAS("avx512f") && FUSEMATCH_CPU_HAS("avx512dq") && FUSEMATCH_CPU_HAS("avx512bw") &&
      FUSEMATCH_CPU_HAS("avx512vl")) {
#ifdef FUSEMATCH_AVX512_BF16
    if (FUSEMATCH_CPU_HAS("avx512bf16")) {
      sets.push_back({"avx512bf16", kAvx512});
      sets.back().kernels.bfloat16 = kAvx512Bfloat16;
    }
#endif
    sets.push_back({"avx512", kAvx512});
  }
#endif
#ifdef FUSEMATCH_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", kAvx2});
#endif
#ifdef FUSEMATCH_NEON
  sets.push_back({"neon", kNeon});
#endif
  sets.push_back({"portable", kPortable});
  return sets;
}

}  // namespace

const std::vector<InstructionSet>& available_instruction_sets() {
  static const std::vector<InstructionSet> sets = detect();
  return sets;
}

const std::string& available_instruction_set_names() {
  static const std::string names = [] {
    std::string text;
    for (const InstructionSet& set : available_instruction_sets()) text += std::string(", ") + set.name;
    return text.substr(2);
  }();
  return names;
}

const InstructionSet& active_instruction_set() {
  const char* wanted = std::getenv("FUSEMATCH_ISA");
  for (const InstructionSet& set : available_instruction_sets()) {
    if (!wanted || !*wanted || std::string(wanted) == set.name) return set;
  }
  throw Error("FUSEMATCH_ISA is '" + std::string(wanted) + "', but this machine runs only " +
              available_instruction_set_names());
}

}  // namespace fusematch
