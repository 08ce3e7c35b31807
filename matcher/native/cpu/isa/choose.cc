#include "cpu/isa/choose.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/isa/features.h"
#include "cpu/tile_support.h"
#include "graph/lock.h"
#include "program/error.h"

// The tests build the AVX-512 sources over an emulation, which runs anywhere.
#ifndef FUSEMATCH_CPU_HAS
#define FUSEMATCH_CPU_HAS(feature) features::has(features::feature)
#endif

namespace fusematch {
namespace {

void add(std::vector<InstructionSet>& sets, const char* name, const Kernels& kernels) {
  const auto [first, count] = kernels.products;
  sets.push_back({name, kernels, {first, first + count}});
}

// An extension is the set before it, with better kernels for some products.
[[maybe_unused]] void extend(std::vector<InstructionSet>& sets, const char* name,
                             const Extension& extension) {
  InstructionSet set = sets.back();
  const auto [first, count] = extension.products;
  set.name = name;
  set.products.insert(set.products.begin(), first, first + count);
  if (extension.multiply_pairs) set.kernels.multiply_pairs = extension.multiply_pairs;
  set.kernels.matrix_unit = extension.matrix_unit;
  sets.push_back(std::move(set));
}

// Adds an extension of `base` as the worst set, so that it runs only where FUSEMATCH_ISA names it.
[[maybe_unused]] void offer(std::vector<InstructionSet>& sets, const char* name, const char* base,
                            const Extension& extension) {
  std::vector<InstructionSet> own;
  std::copy_if(sets.begin(), sets.end(), std::back_inserter(own),
               [&](const InstructionSet& set) { return std::string(set.name) == base; });
  if (own.empty()) return;
  extend(own, name, extension);
  sets.insert(sets.begin(), std::move(own.back()));
}

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
  add(sets, "portable", kPortable);
#ifdef FUSEMATCH_NEON
  add(sets, "neon", kNeon);
#endif
#ifdef FUSEMATCH_NEON_DOT
  if (features::has_neon_dot()) extend(sets, "neondot", kNeonDot);
#endif
#ifdef FUSEMATCH_AVX2
  if (features::has(features::avx2) && features::has(features::fma) && features::has(features::f16c)) {
    add(sets, "avx2", kAvx2);
#ifdef FUSEMATCH_AVX_VNNI
    if (FUSEMATCH_CPU_HAS(avxvnni)) extend(sets, "avxvnni", kAvxVnni);
#endif
  }
#endif
#ifdef FUSEMATCH_AVX512
  if (FUSEMATCH_CPU_HAS(avx512f) && FUSEMATCH_CPU_HAS(avx512dq) && FUSEMATCH_CPU_HAS(avx512bw) &&
      FUSEMATCH_CPU_HAS(avx512vl)) {
    add(sets, "avx512", kAvx512);
#ifdef FUSEMATCH_AVX512_VNNI
    if (FUSEMATCH_CPU_HAS(avx512vnni)) extend(sets, "avx512vnni", kAvx512Vnni);
#endif
#ifdef FUSEMATCH_AVX512_BF16
    if (FUSEMATCH_CPU_HAS(avx512bf16)) extend(sets, "avx512bf16", kAvx512Bfloat16);
#endif
  }
#endif
#if defined(FUSEMATCH_AMX) && defined(FUSEMATCH_MODELLED_TILES)
  offer(sets, "amx", "avx512bf16", kAmx);
#elif defined(FUSEMATCH_AMX)
  if (features::lists_amx()) offer(sets, "amx", "avx512bf16", kAmx);
#endif
#ifdef FUSEMATCH_AMX_MODEL
  offer(sets, "amxmodel", "avx2", kAmxModel);
#endif
  return {sets.rbegin(), sets.rend()};
}

// The system is asked only when the tiles are wanted.
bool is_refused([[maybe_unused]] const InstructionSet& set) {
#ifdef FUSEMATCH_AMX
  if (std::string(set.name) == "amx") {
    const auto lock = library_lock();
    static const bool works = features::request_amx() && system_keeps_tiles(set.kernels.matrix_unit);
    return !works;
  }
#endif
  return false;
}

}  // namespace

const std::vector<InstructionSet>& available_instruction_sets() {
  const auto lock = library_lock();  // a fork must not catch the detection half done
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
    if (!wanted || !*wanted || std::string(wanted) == set.name)
      return is_refused(set) ? available_instruction_sets()[0] : set;
  }
  throw Error("FUSEMATCH_ISA is '" + std::string(wanted) + "', but this machine runs only " +
              available_instruction_set_names());
}

}  // namespace fusematch
