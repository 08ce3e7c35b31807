// What an attention's row program allows its kernel to leave out.
#pragma once

#include "graph/step.h"

namespace fusematch {

// Fills in the facts of step.mix.
void find_shortcuts(Step& step, const std::vector<float>& constants);

// Whether the kernel in int16 can run it, and would gain.
bool can_be_rounded(const Step& step);

}  // namespace fusematch
