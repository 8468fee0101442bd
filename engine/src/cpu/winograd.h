#pragma once

#include <array>

#include "cpu/image_buffer.h"
#include "cpu/packed_matrix.h"
#include "cpu/thread_pool.h"

namespace ratchet::cpu {

// A 3x3 convolution as one small matrix product for each of Winograd's points.
class WinogradConvolution {
 public:
  static bool suits(const ImageStep& step, const BufferShape& target);

  // The weights are rounded to `precision`, and then transformed and kept in fp32.
  WinogradConvolution(const Kernels& kernels, const Linear& convolution, Precision precision,
                      Arena& arena);

  size_t scratch_size() const;

  // Computes one slice of the tiles.
  void run(const ImageStep& step, const ImageBuffer& source, const ImageBuffer& target,
           float* scratch, Slice slice) const;

 private:
  const Kernels* kernels_;
  int inputs_;
  int outputs_;
  std::array<PackedMatrix, kTilePoints> matrices_;
  const float* bias_;
  const float* padding_;  // one pixel of zeros
};

}  // namespace ratchet::cpu
