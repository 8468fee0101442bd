// How the kernels expect their data. Weights, caches and image activations are "narrow": fp16 in a
// job whose `half` is set, and otherwise fp32.
#pragma once

#include "base/activation.h"
#include "base/multiples.h"

namespace ratchet::cuda {

// Kernels read this many values at a time, so every row is padded to a multiple of it.
inline constexpr int kPack = 8;
// The side of a tensor core's matrices.
inline constexpr int kTile = 16;

// A block computes `side` outputs, and reads their weights as one run of memory.
struct Panels {
  // [outputs / side, depth / kTile, side / kTile, kTile inputs, kTile outputs]
  const void* weights;
  const float* bias;
  int outputs;
  int depth;  // the inputs, padded to a multiple of kTile
};

// Padded with zeros. Null where a job has none.
struct Affine {
  const float* scale;
  const float* shift;
};

}  // namespace ratchet::cuda
