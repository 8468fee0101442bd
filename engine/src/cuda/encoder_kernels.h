// The image network's fused steps. Buffers are channel-last and narrow, and hold a batch of images
// end to end.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/layout.h"

namespace ratchet::cuda {

inline constexpr int kConvolutionSide = 2 * kTile;

// What a step reads: one window for each of its target's pixels.
struct Windows {
  const void* source;
  int rows;
  int columns;
  int pitch;  // values from one pixel to the next
  int channels;
  Affine preactivation;
  int kernel;
  int stride;
  int padding;
  int target_rows;
  int target_columns;
  int target_pixels;  // of the whole batch
};

// Writes [outputs / group, pixels, pitch]. Only attention's heads make more than one group.
struct Convolution {
  Windows windows;
  Panels matrix;  // its inputs are [kernel, kernel, channels padded to kPack]
  Activation activation;
  void* target;
  int pitch;
  int group;
};

// A filter on each channel alone. Writes [pixels, channels padded to kPack with zeros].
struct Depthwise {
  Windows windows;
  const void* filters;  // [kernel, kernel, channels padded to kPack], narrow
  void* target;
};

struct Pooling {
  Windows windows;
  bool is_max;
  bool adds;  // to what the target holds
  void* target;
  int pitch;
};

// Between a network's buffer and the dense fp32 array that the runtime has in its place.
struct Transfer {
  enum Direction : uint8_t { kIn, kOut };

  Direction direction;
  float* dense;
  void* buffer;
  int values;
  int channels;
  int pitch;
};

void launch(const Convolution& job, bool half, cudaStream_t stream);
void launch(const Depthwise& job, bool half, cudaStream_t stream);
void launch(const Pooling& job, bool half, cudaStream_t stream);
void launch(const Transfer& job, bool half, cudaStream_t stream);

}  // namespace ratchet::cuda
