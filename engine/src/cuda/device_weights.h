#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cuda/layout.h"
#include "gpu/cuda.h"
#include "model/weights.h"

namespace ratchet::cuda {

// An axis of equal groups, such as heads or a window's taps, each padded to a multiple of kPack.
struct Groups {
  int size = 0;  // 0 for an axis that stays as it is

  // Where an index goes. The axis's length gives its padded length.
  int place(int index) const {
    return size == 0 ? index : index / size * round_up(size, kPack) + index % size;
  }
};

// Copies weights to the current device in the kernels' layouts, and owns them there. Each copy is
// complete on return, so any stream may use it.
class DeviceWeights {
 public:
  explicit DeviceWeights(Precision precision) : half_(precision == Precision::kFp16) {}

  bool half() const { return half_; }

  const float* floats(std::span<const float> values);
  Affine affine(const ScaleShift& source);
  // Row-major and narrow.
  const void* table(const Matrix& matrix);
  // Transposed and narrow, with each row padded to kPack.
  const void* filters(const Matrix& matrix);
  // The outputs of `parts` side by side.
  Panels panels(std::span<const Linear> parts, int side, Groups outputs = {}, Groups inputs = {});

 private:
  static constexpr size_t kStagingBytes = size_t{1} << 20;

  const void* upload(std::span<const std::byte> bytes);

  bool half_;
  gpu::Stream stream_ = gpu::new_stream();
  gpu::PinnedArray<void> staging_{gpu::allocate_pinned(kStagingBytes)};
  std::vector<gpu::DeviceArray<std::byte>> arrays_;
};

}  // namespace ratchet::cuda
