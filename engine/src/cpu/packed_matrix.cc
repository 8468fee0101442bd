#include "cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

namespace ratchet::cpu {

PackedMatrix::PackedMatrix(std::initializer_list<Linear> parts, Precision precision, Arena& arena)
    : precision_(precision), inputs_(parts.begin()->weight.columns) {
  for (const Linear& part : parts) outputs_ += part.weight.rows;
  if (precision == Precision::kFp32) pack<float>(parts, arena);
  if (precision == Precision::kFp16) pack<Half>(parts, arena);
  if (precision == Precision::kInt8) pack<int8_t>(parts, arena);
}

template <typename Weight>
void PackedMatrix::pack(std::initializer_list<Linear> parts, Arena& arena) {
  constexpr size_t kStep = std::is_same_v<Weight, int8_t> ? 2 : 1;
  const size_t depth = (inputs_ + kStep - 1) / kStep * kStep;
  const size_t padded_outputs = static_cast<size_t>(panels()) * kPanelWidth;
  auto* packed = arena.allocate<Weight>(padded_outputs * depth);
  auto* bias = arena.allocate<float>(padded_outputs);
  auto* scales = arena.allocate<float>(padded_outputs);

  std::vector<Weight> row(depth);
  std::vector<float> scratch(inputs_);
  size_t output = 0;
  for (const Linear& part : parts) {
    std::ranges::copy(part.bias, bias + output);
    for (int index = 0; index < part.weight.rows; ++index, ++output) {
      scales[output] = part.weight.read_row(index, std::span(row), scratch);
      const size_t lane = output % kPanelWidth;
      Weight* to = packed + (output - lane) * depth + lane * kStep;
      const Weight* from = row.data();
      for (size_t k = 0; k < depth; k += kStep) {
        std::memcpy(to + k * kPanelWidth, from + k, kStep * sizeof(Weight));
      }
    }
  }
  depth_ = static_cast<int>(depth);
  panels_ = packed;
  scales_ = scales;
  bias_ = bias;
}

InputRows PackedMatrix::quantize(const Kernels& kernels, InputRows rows, int16_t* values,
                                 float* scales) const {
  // The largest range with which no int32 sum can overflow.
  const int limit = std::min<int>(std::numeric_limits<int16_t>::max(),
                                  std::numeric_limits<int32_t>::max() / 128 / depth_);
  for (ptrdiff_t row = 0; row < rows.count; ++row) {
    scales[row] =
        kernels.quantize(rows.values + row * rows.stride, inputs_, limit, values + row * depth_);
  }
  rows.quantized = values;
  rows.scales = scales;
  return rows;
}

void PackedMatrix::multiply(const Kernels& kernels, const InputRows& input,
                            const OutputRows& output, Range panels) const {
  const auto run = [&]<typename Input, typename Weight>(
                       void (*kernel)(const Product<Input, Weight>&), const Input* values,
                       ptrdiff_t stride) {
    kernel({.input = values,
            .input_stride = stride,
            .input_scales = input.scales,
            .rows = input.count,
            .depth = depth_,
            .panels = static_cast<const Weight*>(panels_),
            .weight_scales = scales_,
            .bias = bias_,
            .first_panel = panels.begin,
            .end_panel = panels.end,
            .output = output.values,
            .output_stride = output.stride,
            .columns = outputs_,
            .negative_slope = output.negative_slope});
  };
  if (precision_ == Precision::kFp32) run(kernels.multiply_fp32, input.values, input.stride);
  if (precision_ == Precision::kFp16) run(kernels.multiply_fp16, input.values, input.stride);
  if (precision_ == Precision::kInt8) run(kernels.multiply_int8, input.quantized, depth_);
}

}  // namespace ratchet::cpu
