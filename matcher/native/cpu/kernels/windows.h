// The kernels that work on windows of an image, channels last. Plain data only, like kernels.h.
#pragma once

#include "cpu/kernels/formats.h"

namespace fusematch {

// How the pixels of a window become one, channel by channel.
enum class Pooling { kMax, kSum, kWeightedSum, kSquaredDeviations, kCount };

// The same taps for each row of a target. Steps are in floats.
struct Taps {
  struct Run {
    Index count, step, weight_step;
  };
  const float* from;
  const float* weights;  // for squared deviations, the centre
  Run outer, inner;
  Index next;         // from one row's window to the next
  float factor;       // of a sum
  const float* bias;  // may be null. Only a weighted sum has it, or is clamped
  Clamp clamp;
};

// A Toom-Cook scheme correlates `taps` weights with `points()` inputs, to give `outputs` results in only
// `points()` multiplications. It evaluates at each of `pairs` and its negative, at infinity, and, if that
// leaves one, at 0. The points are those eighths that round least; `growth` is their RMS error, as a
// multiple of the plain sum's.
struct Scheme {
  int outputs, taps;
  double growth, pairs[3];

  constexpr int points() const { return outputs + taps - 1; }
};

constexpr Scheme kSchemes[] = {
    {1, 1, 1, {}},
    {2, 2, 1.07, {0.625}},
    {2, 3, 1.29, {1}},
    {3, 2, 1.29, {1}},
    {3, 3, 1.62, {0.375, 1.25}},
    {4, 2, 1.68, {0.375, 1.25}},
    {4, 3, 2.19, {0.625, 1.5}},
    {2, 5, 2.32, {0.625, 1.5}},
    {4, 4, 3.04, {0.25, 0.875, 1.75}},
    {4, 5, 4.37, {0.5, 1, 2}},
    {6, 3, 4.54, {0.5, 1, 2}},
};
constexpr int kSchemeCount = sizeof kSchemes / sizeof *kSchemes;
constexpr Index kMaxSchemePoints = 8;

// One side of a scheme is applied `repeats` times, to lines of `width` floats: at least kPanel.
struct Lines {
  const float* from;
  Index from_step, from_next;  // between the lines of one application, and between applications
  float* to;
  Index to_step, to_next;
  Index repeats, width;
  Index given = kMaxSchemePoints;  // taps; the others are 0
  const float* bias = nullptr;     // a line to add to each result
};

struct SchemeKernels {
  void (*inputs)(const Lines&);
  void (*weights)(const Lines&);
  bool (*results)(const Lines&);  // false if one is not finite
};

struct WindowKernels {
  void (*pool[static_cast<int>(Pooling::kCount)])(const Taps&, const Target&);
  SchemeKernels schemes[kSchemeCount];
};

}  // namespace fusematch
