// What an attention's row program allows its kernel to leave out.
#pragma once

#include "graph/step.h"

namespace fusematch {

// Fills in the facts of step.mix.
void find_shortcuts(Step& step, const std::vector<float>& constants);

}  // namespace fusematch
