// What an instruction set gains from a dot product of bytes. Such a set includes this last.
#pragma once

#include "cpu/kernels/digits.h"

namespace fusematch {
namespace {

template <template <Format, auto, class> class Dot, auto kDot, auto kAddPairs = add_pairs>
struct DotProducts {
  template <Format kFormat>
  using Of = Dot<kFormat, kDot, DotBase<kFormat>>;
  static constexpr ProductKernel kAll[] = {
      digit_kernel<Of<Format::kInt8>>(), channel_kernel<Of<Format::kInt8>>("byte dots"),
      block_kernel<Of<Format::kInt8Blocks>>("byte dots"), block_kernel<Of<Format::kInt4Blocks>>("byte dots"),
      block_kernel<PairDot<Format::kInt8Blocks, kAddPairs>, Activation::kInt16Blocks>("int16 pairs")};
  static constexpr Extension kExtension = {listed(kAll), multiply<Int16Reader<kAddPairs>>};
};

}  // namespace
}  // namespace fusematch
