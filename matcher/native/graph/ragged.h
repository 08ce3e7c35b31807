// A second plan for a padded batch, in which the live rows of all sequences lie packed together.
//
// It is made for the padded shape, so it serves every pattern of lengths: a run only stops at fewer rows.
#pragma once

#include "graph/step.h"

namespace fusematch {

// The steps, with those that need only live rows working on packed copies, and the moves to and from these.
// Empty if no step can leave rows out. The copies are added to `buffers`.
std::vector<Step> over_live_rows(std::vector<Step> steps, const Padding& padding,
                                 std::vector<Buffer>& buffers);

}  // namespace fusematch
