// Which instruction set's kernels run.
#pragma once

#include <string>
#include <vector>

#include "graph/instruction_set.h"

namespace fusematch {

// Those that this build has and this CPU runs, best first. Those that must be asked for come last.
const std::vector<InstructionSet>& available_instruction_sets();
const std::string& available_instruction_set_names();

// The one that FUSEMATCH_ISA names, or else the best. Throws if the named one is not available.
// Where the system refuses AMX, it is the best of the others.
const InstructionSet& active_instruction_set();

}  // namespace fusematch
