// The kernels that a plan is made for.
#pragma once

#include <vector>

#include "cpu/kernels/kernels.h"

namespace fusematch {

struct InstructionSet {
  const char* name;
  Kernels kernels;
  std::vector<ProductKernel> products;  // with those of its extensions, best first
};

}  // namespace fusematch
