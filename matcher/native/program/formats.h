// One row for each way to store a weight. cpu/kernels/table.h gives each its kernels.
#pragma once

#include "program/program.h"

namespace fusematch {

struct FormatTraits {
  const char* name;
  Type type;       // of its data
  Index elements;  // along K in one step, which is a cache line of a panel
  bool scaled, in_blocks;
};

constexpr FormatTraits kFormats[static_cast<int>(Format::kCount)] = {
    {"computed", Type::kFloat, 1, false, false},    {"float32", Type::kFloat, 1, false, false},
    {"bfloat16", Type::kBfloat16, 2, false, false}, {"float16", Type::kFloat16, 2, false, false},
    {"int8", Type::kInt8, 4, true, false},          {"int8 blocks", Type::kUint8, 4, true, true},
    {"int4 blocks", Type::kUint8, 8, true, true},
};

inline const FormatTraits& traits_of(Format format) { return kFormats[static_cast<int>(format)]; }
// Whether its products are short enough that it pays to fetch their weights well ahead.
inline bool is_narrow(Format format) { return format >= Format::kFloat16; }

}  // namespace fusematch
