#include "graph/product.h"

#include <numeric>

#include "program/error.h"

namespace fusematch {
namespace {

constexpr Index kSliceSteps = 384;
constexpr Index kShortSliceSteps = 128;  // for few rows, where it keeps the prefetching even

Activation activation_after(Rounding rounding) {
  return rounding == Rounding::kNone     ? Activation::kFloat
         : rounding == Rounding::kBlocks ? Activation::kInt8Blocks
         : rounding == Rounding::kFine   ? Activation::kInt16Blocks
                                         : Activation::kUint8;
}

// Slices are even, so that the last is not a sliver. A repacked one is whole steps of any format.
Index slice_of(const ProductKernel& kernel, Index rows, Index k) {
  if (!kernel.step_elements) return k;
  const Index steps = ceil_div(k, kernel.step_elements);
  return kernel.step_elements *
         round_up(even_part(steps, rows <= kFewRows ? kShortSliceSteps : kSliceSteps), kernel.repack ? 8 : 4);
}

}  // namespace

std::vector<ChosenKernel> choose_kernels(const InstructionSet& set, Index rows, const Weight& weight,
                                         Rounding rounding, bool fills_range) {
  const ProductFacts facts{rows,         weight.k,          weight.n,   weight.block,
                           weight.bound, weight.zeros >= 0, fills_range};
  std::vector<ChosenKernel> chosen;
  for (const ProductKernel& kernel : set.products) {
    if (kernel.weight != weight.format || kernel.input != activation_after(rounding)) continue;
    if (kernel.suits && !kernel.suits(facts)) continue;
    // An odd count of lines spreads the rows over the cache's sets.
    const Index stride = round_up(kernel.row_words(weight.blocks(), weight.block), kPanel) | kPanel;
    chosen.push_back(
        {kernel, slice_of(kernel, rows, weight.k), std::lcm(kBlockCols, kernel.tile_cols), stride});
    if (!kernel.may_refuse) return chosen;
  }
  throw Error("the weight's format has no kernel for that rounding");
}

}  // namespace fusematch
