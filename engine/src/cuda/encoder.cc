#include "cuda/encoder.h"

#include <algorithm>

#include "cuda/encoder_kernels.h"

namespace ratchet::cuda {
namespace {

Windows each_pixel(const Activations& source) {
  return {.source = source.values,
          .rows = source.shape.rows,
          .columns = source.shape.columns,
          .pitch = source.pitch(),
          .channels = source.shape.channels,
          .preactivation = {},
          .kernel = 1,
          .stride = 1,
          .padding = 0,
          .target_rows = source.shape.rows,
          .target_columns = source.shape.columns,
          .target_pixels = source.pixels()};
}

Activations allocate(Program& program, const BufferShape& shape, int batch) {
  Activations buffer{shape, batch, nullptr};
  buffer.values =
      program.allocate<std::byte>(program.narrow_bytes() * buffer.pixels() * buffer.pitch());
  return buffer;
}

Transfer transfer(Transfer::Direction direction, float* dense, const Activations& buffer) {
  const int channels = buffer.shape.channels;
  return {direction, dense, buffer.values, buffer.pixels() * channels, channels, buffer.pitch()};
}

// For the depthwise results of any one separable convolution.
std::byte* allocate_scratch(Program& program, const EncoderConfig& config, int batch) {
  size_t values = 0;
  for (const ImageStep& step : config.steps) {
    if (step.op != ImageOp::kSeparableConvolution) continue;
    const size_t pixels = config.buffers[step.target].pixels();
    values = std::max(values, batch * pixels * round_up(step.in_channels, kPack));
  }
  return values > 0 ? program.allocate<std::byte>(values * program.narrow_bytes()) : nullptr;
}

}  // namespace

ImageNetwork::ImageNetwork(const EncoderConfig& config, std::span<const ImageStepWeights> weights,
                           DeviceWeights& device)
    : config_(config) {
  for (const ImageStep& step : config.steps) {
    const ImageStepWeights& source = weights[steps_.size()];
    StepWeights& copy = steps_.emplace_back();
    copy.preactivation = device.affine(source.preactivation);
    if (step.is_pooling()) continue;
    if (step.op == ImageOp::kSeparableConvolution)
      copy.depthwise = device.filters(source.depthwise);
    copy.matrix = device.panels({&source.convolution, 1}, kConvolutionSide, {}, {step.in_channels});
  }
}

Activations ImageNetwork::write(Program& program, float* pixels, int batch) const {
  std::vector<Activations> buffers;
  buffers.reserve(config_.buffers.size());
  for (const BufferShape& shape : config_.buffers)
    buffers.push_back(allocate(program, shape, batch));
  std::byte* scratch = allocate_scratch(program, config_, batch);
  program.add(transfer(Transfer::kIn, pixels, buffers[0]));

  for (size_t i = 0; i < steps_.size(); ++i) {
    const ImageStep& step = config_.steps[i];
    const Activations& target = buffers[step.target];
    Windows windows = each_pixel(buffers[step.source]);
    windows.channels = step.in_channels;
    windows.preactivation = steps_[i].preactivation;
    windows.kernel = step.kernel;
    windows.stride = step.stride;
    windows.padding = step.padding;
    windows.target_rows = target.shape.rows;
    windows.target_columns = target.shape.columns;
    windows.target_pixels = target.pixels();
    void* slice = target.values + program.narrow_bytes() * step.first_channel;
    if (step.is_pooling()) {
      program.add(Pooling{windows, step.op == ImageOp::kMaxPool, step.add, slice, target.pitch()});
      continue;
    }
    // Inside the product, the filters would run again for each panel of outputs.
    if (step.op == ImageOp::kSeparableConvolution) {
      program.add(Depthwise{windows, steps_[i].depthwise, scratch});
      windows.source = scratch;
      windows.pitch = round_up(step.in_channels, kPack);
      windows.kernel = 1;
      windows.padding = 0;
    }
    program.add(Convolution{.windows = windows,
                            .matrix = steps_[i].matrix,
                            .negative_slope = step.relu ? 0.0F : 1.0F,
                            .target = slice,
                            .pitch = target.pitch(),
                            .group = step.out_channels});
  }
  return buffers[config_.steps.back().target];
}

Encoder::Encoder(const Config& config, const Weights& weights, DeviceWeights& device)
    : config_(config), image_(config.encoder, weights.encoder, device) {
  std::vector<Linear> of_views;
  std::vector<Linear> of_tags;
  for (const DecoderLayerWeights& layer : weights.layers) {
    of_views.insert(of_views.end(), {layer.cross.key, layer.cross.value});
    if (layer.tags) of_tags.insert(of_tags.end(), {layer.tags->key, layer.tags->value});
  }
  const Groups heads{config.decoder.head_width};
  view_keys_values_ = device.panels(of_views, kConvolutionSide, heads);
  if (!config.hierarchy || !weights.hierarchy) return;
  patches_ =
      std::make_unique<ImageNetwork>(config.hierarchy->patches, weights.hierarchy->patches, device);
  tag_keys_values_ = device.panels(of_tags, kConvolutionSide, heads);
}

void Encoder::write(Program& program, gpu::Network network, const gpu::Buffers& buffers) const {
  float* input = buffers.input();
  const auto read_memory = [&](int rows) {
    const Activations memory = allocate(program, {rows, 1, config_.decoder.width}, 1);
    program.add(transfer(Transfer::kIn, input, memory));
    return memory;
  };
  const auto give_features = [&](const Activations& features) {
    program.add(transfer(Transfer::kOut, buffers.features().device(), features));
  };
  const auto give_keys_values = [&](const Panels& matrix, const Activations& memory) {
    const int head_width = round_up(config_.decoder.head_width, kPack);
    program.add(Convolution{.windows = each_pixel(memory),
                            .matrix = matrix,
                            .negative_slope = 1,
                            .target = buffers.encoded(),
                            .pitch = head_width,
                            .group = head_width});
  };
  switch (network) {
    case gpu::Network::kEncoder:
    case gpu::Network::kBatchEncoder:
      give_keys_values(view_keys_values_, image_.write(program, input, gpu::views_in(network)));
      break;
    case gpu::Network::kFeatures:
      give_features(image_.write(program, input, 1));
      break;
    case gpu::Network::kPatches:
      give_features(patches_->write(program, input, kPatches));
      break;
    case gpu::Network::kView:
      give_keys_values(view_keys_values_, read_memory(config_.cells()));
      break;
    case gpu::Network::kTags:
      give_keys_values(tag_keys_values_, read_memory(config_.memory_tags()));
      break;
  }
}

}  // namespace ratchet::cuda
