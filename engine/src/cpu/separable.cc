#include "cpu/separable.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "cpu/dense_matrix.h"

namespace ratchet::cpu {
namespace {

// Enough to pay for reading the weights again, and few enough to stay in the second-level cache.
constexpr int kPixelsPerBatch = 54;

}  // namespace

SeparableConvolution::SeparableConvolution(const Kernels& kernels, const ImageStepWeights& weights,
                                           Precision precision, Arena& arena)
    : kernels_(&kernels),
      inputs_(weights.convolution.weight.columns),
      outputs_(weights.convolution.weight.rows),
      filters_(arena.copy(
          DenseMatrix::rounded(weights.depthwise, precision).transposed({0, inputs_}).values())) {
  if (precision != Precision::kFp32 && kernels.multiply_int16 != nullptr) {
    pack_as_int16(weights.convolution, arena);
  } else {
    matrix_ = PackedMatrix(kernels, {weights.convolution}, precision, arena);
  }
}

void SeparableConvolution::pack_as_int16(const Linear& pointwise, Arena& arena) {
  const DenseMatrix weights = DenseMatrix::rounded(pointwise.weight, Precision::kFp16);
  const size_t depth = round_up(inputs_, kInt16Group);
  const size_t padded_outputs = round_up(outputs_, kPanelWidth);
  auto* panels = arena.allocate<int16_t>(padded_outputs * depth);
  auto* scales = arena.allocate<float>(padded_outputs);
  auto* bias = arena.allocate<float>(padded_outputs);
  std::ranges::copy(pointwise.bias, bias);
  std::vector<int16_t> row(depth);
  for (ptrdiff_t output = 0; output < outputs_; ++output) {
    scales[output] = kernels_->round_by_length(weights.row(output), inputs_, row.data());
    const size_t lane = output % kPanelWidth;
    int16_t* to = panels + (output - lane) * depth + lane * kInt16Group;
    for (size_t k = 0; k < depth; k += kInt16Group) {
      std::copy_n(&row[k], kInt16Group, to + k * kPanelWidth);
    }
  }
  panels_ = panels;
  scales_ = scales;
  bias_ = bias;
}

// The extra cache line keeps rows of a power-of-two length out of one cache set.
ptrdiff_t SeparableConvolution::row_stride() const { return (inputs_ / 32 + 1) * ptrdiff_t{32}; }

size_t SeparableConvolution::scratch_size() const { return row_stride() * kPixelsPerBatch * 3 / 2; }

void SeparableConvolution::filter(const ImageBuffer& source, Range pixels, float* out) const {
  const BufferShape& shape = source.shape;
  for (int pixel = pixels.begin; pixel < pixels.end;) {
    const int y = pixel / shape.columns;
    const int x = pixel % shape.columns;
    const int count = std::min(shape.columns - x, pixels.end - pixel);
    kernels_->filter_depthwise({.centre = source.values + ptrdiff_t{pixel} * shape.channels,
                                .stride = shape.channels,
                                .row_stride = ptrdiff_t{shape.columns} * shape.channels,
                                .channels = inputs_,
                                .pixels = count,
                                .first_row = y > 0 ? 0 : 1,
                                .end_row = y + 1 < shape.rows ? 3 : 2,
                                .has_left = x > 0,
                                .has_right = x + count < shape.columns,
                                .weights = filters_,
                                .output = out + (pixel - pixels.begin) * row_stride(),
                                .output_stride = row_stride()});
    pixel += count;
  }
}

void SeparableConvolution::run(const ImageStep& step, const ImageBuffer& source,
                               const ImageBuffer& target, float* scratch, Slice slice) const {
  const ptrdiff_t stride = row_stride();
  auto* rounded = reinterpret_cast<int16_t*>(scratch + kPixelsPerBatch * stride);
  std::array<float, kPixelsPerBatch> steps{};
  const int panels = divide_up(outputs_, kPanelWidth);
  const int tile = kernels_->tile_panels;
  const size_t tile_floats =
      static_cast<size_t>(inputs_) * tile * kPanelWidth / (panels_ != nullptr ? 2 : 1);

  const Range pixels = slice.of(target.shape.pixels());
  for (int first = pixels.begin; first < pixels.end; first += kPixelsPerBatch) {
    const int count = std::min(kPixelsPerBatch, pixels.end - first);
    filter(source, {first, first + count}, scratch);
    for (ptrdiff_t i = 0; panels_ != nullptr && i < count; ++i) {
      steps[i] = kernels_->round_by_length(scratch + i * stride, inputs_, rounded + i * stride);
    }

    const OutputRows out{
        target.values + ptrdiff_t{first} * target.shape.channels + step.first_channel,
        target.shape.channels, step.activation()};
    const auto multiply = [&](Range part, const void* upcoming) {
      if (panels_ == nullptr) {
        matrix_.multiply({scratch, stride, count}, out, part, upcoming);
        return;
      }
      kernels_->multiply_int16({.input = rounded,
                                .input_stride = stride,
                                .input_scales = steps.data(),
                                .rows = count,
                                .depth = round_up(inputs_, kInt16Group),
                                .panels = panels_,
                                .weight_scales = scales_,
                                .bias = bias_,
                                .first_panel = part.begin,
                                .end_panel = part.end,
                                .upcoming = upcoming,
                                .output = out.values,
                                .output_stride = out.stride,
                                .columns = outputs_,
                                .activation = out.activation});
    };

    // The weights are in the cache already, so the first panels fetch the pixels that the next
    // batch's filter is the first to read.
    const size_t channels = source.shape.channels;
    const size_t fresh = (first + count + source.shape.columns) * channels;
    const size_t end = std::min(fresh + (kPixelsPerBatch + 1) * channels, source.shape.size());
    int panel = 0;
    for (size_t at = fresh; at < end && panel + tile <= panels; at += tile_floats, panel += tile) {
      multiply({panel, panel + tile}, source.values + at);
    }
    multiply({panel, panels}, scratch);
  }
}

}  // namespace ratchet::cpu
