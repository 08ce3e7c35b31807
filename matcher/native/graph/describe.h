// A plan as text, for people and for tests. docs/kernels.md explains the words.
#pragma once

#include <string>

#include "graph/plan.h"

namespace fusematch {

std::string describe(const Plan& plan);

}  // namespace fusematch
