// One row of floats times int8 weights, as an exact integer product for each of the row's digits.
// That is faster than the weights can be widened.
#pragma once

#include "cpu/kernels/integer.h"
#include "cpu/kernels/rows.h"

namespace fusematch {
namespace {

// Digits run from -kBase / 2 to kBase / 2, so four of them keep 27 bits of the largest element.
constexpr Index kDigits = 4;
constexpr float kBase = 128;
// Most elements must lie within this factor of the largest, or they would keep too few bits.
constexpr float kMaxSpread = 256;
constexpr Index kMinDigitCols = 512;  // with fewer, cutting the row into digits costs more than it saves

// A prepared row is a line with the worth of 1 in the first digit, a quantized row for each digit, and room
// for two rows of floats.
template <class Dot>
struct Digits {
  static Index stride(Index padded) { return whole_panels(quantized_words<Dot>(1, padded)) | kPanel; }
  static Index words(Index, Index padded) {
    return kPanel + kDigits * stride(padded) + 2 * whole_panels(padded);
  }

  static bool prepare(const float* row, Index count, Index padded, float* out) {
    const float largest = largest_magnitude(row, count);
    if (!(largest > 1e-20f && largest < 1e20f)) return false;
    const float unit = *out = ldexpf(4 / kBase, ilogbf(largest));
    const Quantization how{Rounding::kGiven, nullptr, 1, padded, true, stride(padded)};
    float *const rest = out + kPanel + kDigits * how.stride, *const digits = rest + whole_panels(padded);
    Ints balance = {};  // a comparison gives -1
    for (Index i = 0; i < count; i += kLanes) {
      const Vec x = load_within(row, i, count);
      balance += (x != 0.f) - 2 * (magnitude(x) * kMaxSpread >= largest);
      store(rest + i, x * (1 / unit));
    }
    if (sum_of(balance) < 0) return false;
    for (Index digit = 0; digit < kDigits; ++digit) {
      for (Index i = 0; i < count; i += kLanes) {
        const Vec x = load(rest + i), whole = x + kRounder - kRounder;
        store(digits + i, whole), store(rest + i, (x - whole) * kBase);
      }
      quantize_rows<Dot>({how, {digits, 0, false}, out + kPanel + digit * how.stride, 1, 0, count, {1, 128}});
    }
    return true;
  }

  template <Multiply kMultiply>
  static void multiply(const Multiplication& m) {
    alignas(kLine) float sums[kDigits * kBlockCols];
    Multiplication each = m;
    each.a = {m.a.data + kPanel, stride(m.b.block_steps * Dot::kElements), false};
    each.c = {sums, kBlockCols, kDigits, m.c.cols};
    each.addend = {};
    kMultiply(each);
    for (Index col = 0; col < m.c.cols; col += kLanes) {
      Vec sum = {};
      for (Index digit = kDigits; digit-- > 0;)
        sum = sum * (1 / kBase) + load(sums + digit * kBlockCols + col);
      store(m.c.data + col, sum * *m.a.data + load(addend_at(m, 0, col)));
    }
  }
};

template <class Dot, Bound kBound = Bound::kNone, class Layout = Dot>
constexpr ProductKernel digit_kernel() {
  ProductKernel kernel{"digits",
                       Format::kInt8,
                       Activation::kFloat,
                       1,
                       kBlockCols,
                       Digits<Layout>::template multiply<multiply_integers<Dot>>,
                       Digits<Layout>::words};
  kernel.suits = [](const ProductFacts& product) {
    return product.m == 1 && product.n >= kMinDigitCols && sums_fit<kBound>(product);
  };
  kernel.prepare = Digits<Layout>::prepare;
  kernel.may_refuse = true;
  return kernel;
}

}  // namespace
}  // namespace fusematch
