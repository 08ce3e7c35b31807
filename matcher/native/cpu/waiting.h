// How a thread waits for the others at the end of a stage.
#pragma once

#include <atomic>

#include "cpu/kernels/formats.h"

namespace fusematch {

void wait_until(const std::atomic<Index>& counter, Index value);

}  // namespace fusematch
