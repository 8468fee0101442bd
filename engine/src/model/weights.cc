#include "model/weights.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace ratchet {
namespace {

template <typename T>
const T* row_start(const Matrix& matrix, int row) {
  return static_cast<const T*>(matrix.values) + static_cast<size_t>(row) * matrix.columns;
}

// Magnitudes order as their bits do, and unlike floats, integers vectorise under max.
float largest_magnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7fffffff);
  }
  return std::bit_cast<float>(largest);
}

}  // namespace

void Matrix::read_row(int row, std::span<float> out) const {
  if (type == DataType::kFloat32) {
    std::copy_n(row_start<float>(*this, row), columns, out.begin());
  } else if (type == DataType::kFloat16) {
    std::ranges::transform(std::span(row_start<Half>(*this, row), columns), out.begin(),
                           [](Half value) { return to_float(value); });
  } else {
    const float scale = row_scales[row];
    std::ranges::transform(std::span(row_start<int8_t>(*this, row), columns), out.begin(),
                           [scale](int8_t value) { return static_cast<float>(value) * scale; });
  }
}

float Matrix::read_row(int row, std::span<float> out, std::span<float> /*scratch*/) const {
  read_row(row, out);
  return 1;
}

float Matrix::read_row(int row, std::span<Half> out, std::span<float> scratch) const {
  if (type == DataType::kFloat16) {
    std::copy_n(row_start<Half>(*this, row), columns, out.begin());
    return 1;
  }
  read_row(row, scratch);
  if (const float largest = largest_magnitude(scratch); largest > Half::kMax) {
    fail<ModelError>("tensor '", name, "' holds ", largest,
                     ", which is beyond the range of fp16. Use precision fp32.");
  }
  std::ranges::transform(scratch, out.begin(), [](float value) { return to_half(value); });
  return 1;
}

float Matrix::read_row(int row, std::span<int8_t> out, std::span<float> scratch) const {
  if (type == DataType::kInt8) {
    std::copy_n(row_start<int8_t>(*this, row), columns, out.begin());
    return row_scales[row];
  }
  read_row(row, scratch);
  // The converter does the same arithmetic, so quantising early or late gives the same model.
  const float scale = std::max(largest_magnitude(scratch) / 127.0F, 0x1p-126F);
  std::ranges::transform(scratch, out.begin(), [scale](float value) {
    constexpr float kRounder = 0x1.8p23F;  // a float this large has no fractional bits
    return static_cast<int8_t>(value / scale + kRounder - kRounder);
  });
  return scale;
}

}  // namespace ratchet
