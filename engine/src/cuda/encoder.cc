#include "cuda/encoder.h"

#include "cuda/encoder_kernels.h"

namespace ratchet::cuda {
namespace {

int pitch_of(const BufferShape& shape) { return round_up(shape.channels, kPack); }

Windows each_pixel(const void* source, const BufferShape& shape) {
  return {.source = source,
          .rows = shape.rows,
          .columns = shape.columns,
          .pitch = pitch_of(shape),
          .channels = shape.channels,
          .preactivation = {},
          .kernel = 1,
          .stride = 1,
          .padding = 0,
          .target_columns = shape.columns,
          .target_pixels = shape.pixels()};
}

}  // namespace

Encoder::Encoder(const Config& config, const Weights& weights, DeviceWeights& device)
    : config_(config), value_bytes_(device.half() ? sizeof(Half) : sizeof(float)) {
  for (const ImageStep& step : config.encoder.steps) {
    const ImageStepWeights& source = weights.encoder[steps_.size()];
    steps_.push_back({device.affine(source.preactivation), {}});
    if (step.op != ImageOp::kConvolution) continue;
    steps_.back().matrix =
        device.panels({&source.convolution, 1}, kConvolutionSide, {}, {step.in_channels});
  }
  std::vector<Linear> parts;
  for (const DecoderLayerWeights& layer : weights.layers) {
    parts.insert(parts.end(), {layer.cross.key, layer.cross.value});
  }
  keys_values_ = device.panels(parts, kConvolutionSide, {config.decoder.head_width});
}

void Encoder::write(Program& program, const gpu::Buffers& buffers) const {
  const std::vector<BufferShape>& shapes = config_.encoder.buffers;
  std::vector<std::byte*> arrays;
  arrays.reserve(shapes.size());
  for (const BufferShape& shape : shapes) {
    arrays.push_back(program.allocate<std::byte>(value_bytes_ * shape.pixels() * pitch_of(shape)));
  }
  program.add(ImageCopy{buffers.input().device(), shapes[0].pixels(), arrays[0]});

  for (size_t i = 0; i < steps_.size(); ++i) {
    const ImageStep& step = config_.encoder.steps[i];
    const BufferShape& target = shapes[step.target];
    Windows windows = each_pixel(arrays[step.source], shapes[step.source]);
    windows.channels = step.in_channels;
    windows.preactivation = steps_[i].preactivation;
    windows.kernel = step.kernel;
    windows.stride = step.stride;
    windows.padding = step.padding;
    windows.target_columns = target.columns;
    windows.target_pixels = target.pixels();
    void* slice = arrays[step.target] + value_bytes_ * step.first_channel;
    if (step.op == ImageOp::kConvolution) {
      program.add(Convolution{.windows = windows,
                              .matrix = steps_[i].matrix,
                              .negative_slope = step.relu ? 0.0F : 1.0F,
                              .target = slice,
                              .pitch = pitch_of(target),
                              .group = step.out_channels});
    } else {
      program.add(Pooling{windows, step.op == ImageOp::kMaxPool, slice, pitch_of(target)});
    }
  }

  const int memory = config_.encoder.steps.back().target;
  const int head_width = round_up(config_.decoder.head_width, kPack);
  program.add(Convolution{.windows = each_pixel(arrays[memory], shapes[memory]),
                          .matrix = keys_values_,
                          .negative_slope = 1,
                          .target = buffers.encoded(),
                          .pitch = head_width,
                          .group = head_width});
}

}  // namespace ratchet::cuda
