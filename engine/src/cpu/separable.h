#pragma once

#include <cstdint>

#include "cpu/image_buffer.h"
#include "cpu/packed_matrix.h"
#include "cpu/thread_pool.h"

namespace ratchet::cpu {

// Filters a few dozen pixels at a time and multiplies them at once, so they never leave the cache.
//
// Below fp32, and where the kernels have such a product, it multiplies in int16. Each pixel and
// each output's weights are scaled to one length, so no sum can overflow, and the rounding is about
// that of fp16.
class SeparableConvolution {
 public:
  SeparableConvolution(const Kernels& kernels, const ImageStepWeights& weights, Precision precision,
                       Arena& arena);

  size_t scratch_size() const;

  // Computes one slice of the pixels.
  void run(const ImageStep& step, const ImageBuffer& source, const ImageBuffer& target,
           float* scratch, Slice slice) const;

 private:
  void pack_as_int16(const Linear& pointwise, Arena& arena);
  ptrdiff_t row_stride() const;
  void filter(const ImageBuffer& source, Range pixels, float* out) const;

  const Kernels* kernels_;
  int inputs_;
  int outputs_;
  const float* filters_;  // [3, 3, inputs]
  PackedMatrix matrix_;   // or else these three
  const int16_t* panels_ = nullptr;
  const float* scales_ = nullptr;
  const float* bias_ = nullptr;
};

}  // namespace ratchet::cpu
