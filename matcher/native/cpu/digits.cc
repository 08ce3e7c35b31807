// One row of floats times int8 weights, as an exact integer product for each of the row's digits.
#include <algorithm>
#include <cmath>

#include "cpu/worker.h"

namespace fusematch {
namespace {

// Digits run from -kBase / 2 to kBase / 2, so four of them keep 27 bits of the largest element.
constexpr float kBase = 128;
// Most elements must lie within this factor of the largest, or they would keep too few bits.
constexpr float kMaxSpread = 256;

// The worth of 1 in the first digit, or 0 if the row has to stay in floats.
float cut_into_digits(Worker& worker, const Quantization& how, const float* row, Index count, float* to) {
  const float largest = worker.kernels.largest_magnitude(row, count);
  if (!(largest > 1e-20f && largest < 1e20f)) return 0;
  int balance = 0;
  for (Index i = 0; i < count; ++i) balance += 2 * (std::abs(row[i]) * kMaxSpread >= largest) - (row[i] != 0);
  if (balance < 0) return 0;

  constexpr float kRounder = 0x1.8p23f;
  const float unit = std::ldexp(4 / kBase, std::ilogb(largest)), inverse = 1 / unit;
  float *const rest = to + kDigits * how.stride, *const digits = rest + count;
  for (Index i = 0; i < count; ++i) rest[i] = row[i] * inverse;
  for (Index digit = 0; digit < kDigits; ++digit) {
    for (Index i = 0; i < count; ++i) {
      digits[i] = rest[i] + kRounder - kRounder;
      rest[i] = (rest[i] - digits[i]) * kBase;
    }
    worker.integer_kernels(how).quantize({how, digits, 0, to + digit * how.stride, 1, 0, count, {1, 128}});
  }
  return unit;
}

}  // namespace

bool multiply_digits(Worker& worker, const TiledStep& step, const Block& block, NarrowProduct product) {
  const Quantization how = step.weight.quantization(Rounding::kGiven);
  float *const sums = worker.scratch + step.digits_at, *const rows = sums + kDigits * kBlockCols;
  float& unit = worker.kept_for(step).digit_unit;
  if (unit < 0) unit = cut_into_digits(worker, how, product.a, step.product.k, rows);
  if (unit == 0) return false;

  float* const result = product.c;
  const float* const addend = product.addend;
  product.a = rows, product.a_stride = how.stride, product.rows = kDigits;
  product.header = how.header, product.excess = how.excess;
  product.c = sums, product.c_stride = kBlockCols, product.addend = kNoBias, product.addend_stride = 0;
  worker.integer_kernels(how).multiply(product);
  for (Index col = 0; col < block.cols; ++col) {
    float sum = 0;
    for (Index digit = kDigits; digit-- > 0;) sum = sum * (1 / kBase) + sums[digit * kBlockCols + col];
    result[col] = sum * unit + addend[col];
  }
  return true;
}

}  // namespace fusematch
