// How a thread waits for the others at the end of a stage.
#pragma once

#include <atomic>

#include "cpu/kernels/product.h"

namespace fusematch {

// Meanwhile it reads `wanted` into the cache, which keeps memory busy.
void wait_until(const std::atomic<Index>& counter, Index value, Prefetch wanted);

}  // namespace fusematch
