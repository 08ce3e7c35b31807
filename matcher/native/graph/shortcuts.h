// What an attention's row program allows its kernel to leave out.
#pragma once

#include "graph/step.h"

namespace fusematch {

// With fewer queries, packing keys and values costs more than it saves.
constexpr Index kQueriesWorthPacking = 4;

// Fills in the facts of step.context.
void find_shortcuts(AttentionStep& step, const Trace& trace);

}  // namespace fusematch
