#include "model/binder.h"

#include <string_view>

#include "base/error.h"

namespace ratchet {
namespace {

constexpr std::string_view kConvertAgain = " Convert the checkpoint again.";

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

}  // namespace

std::span<const float> Binder::floats(const std::string& name, const std::vector<int64_t>& shape) {
  const Tensor& tensor = take(name, shape).second;
  if (tensor.type != DataType::kFloat32) {
    fail<ModelError>("tensor '", name, "' must be F32.", kConvertAgain);
  }
  return {reinterpret_cast<const float*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(float)};
}

Matrix Binder::matrix(const std::string& name, int rows, int columns) {
  const auto& [stored_name, tensor] = take(name, {rows, columns});
  const bool scaled = tensor.type == DataType::kInt8;
  return {.name = stored_name,
          .type = tensor.type,
          .rows = rows,
          .columns = columns,
          .values = tensor.bytes.data(),
          .row_scales = scaled ? floats(name + ".row_scales", {rows}).data() : nullptr};
}

Linear Binder::linear(const std::string& name, int outputs, int inputs) {
  return {matrix(name, outputs, inputs), floats(name + ".bias", {outputs})};
}

ScaleShift Binder::scale_shift(const std::string& name, int size) {
  return {floats(name + ".scale", {size}), floats(name + ".shift", {size})};
}

SublayerWeights Binder::attention(const std::string& name, int inputs, int inner, int outputs) {
  return {.input = linear(name + ".query", inner, inputs),
          .key = linear(name + ".key", inner, inputs),
          .value = linear(name + ".value", inner, inputs),
          .output = linear(name + ".output", outputs, inner),
          .norm = {}};
}

SublayerWeights Binder::sublayer(const std::string& name, SublayerKind kind,
                                 const DecoderConfig& sizes) {
  SublayerWeights bound{};
  if (kind == SublayerKind::kFeedForward) {
    bound.input = linear(name + ".up", sizes.ffn_width, sizes.width);
    bound.output = linear(name + ".down", sizes.width, sizes.ffn_width);
  } else {
    bound = attention(name, sizes.width, sizes.attention_width(), sizes.width);
  }
  bound.norm = scale_shift(name + ".norm", sizes.width);
  return bound;
}

std::vector<NetworkWeights> Binder::networks(const std::vector<NetworkConfig>& configs) {
  std::vector<NetworkWeights> all;
  for (const NetworkConfig& network : configs) {
    NetworkWeights& steps = all.emplace_back();
    for (const ImageStep& step : network.steps) {
      ImageStepWeights& bound = steps.emplace_back();
      if (step.preactivation) {
        bound.preactivation = scale_shift(step.name + ".preactivation", step.in_channels);
      }
      if (step.op == ImageOp::kSeparableConvolution) {
        bound.depthwise = matrix(step.name + ".depthwise", step.in_channels, 9);
      }
      if (step.convolves()) {
        bound.convolution = linear(step.name, step.out_channels, step.matrix_inputs());
      }
    }
  }
  return all;
}

Weights Binder::weights(const Config& config) {
  Weights bound{};
  bound.networks = networks(config.networks);
  bound.host_networks = networks(config.host_networks);
  if (const auto findings = static_cast<int>(config.head.findings.size()); findings > 0) {
    bound.head = linear("head", findings, config.grid().channels);
  }
  const DecoderConfig& decoder = config.decoder;
  if (!config.writes()) return bound;
  bound.embedding = matrix("decoder.embedding", decoder.vocabulary_size, decoder.width);
  bound.positions = floats("decoder.positions", {decoder.positions, decoder.width});
  for (const Sublayer& each : decoder.sublayers) {
    bound.sublayers.push_back(sublayer(each.name, each.kind, decoder));
  }
  if (decoder.final_norm) bound.final_norm = scale_shift("decoder.norm", decoder.width);
  bound.output = linear("decoder.output", decoder.vocabulary_size, decoder.width);
  return bound;
}

void Binder::require_all_taken() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!taken_.contains(&tensor)) {
      fail<ModelError>("the config has no use for tensor '", name, "'.", kConvertAgain);
    }
  }
}

const std::pair<const std::string, Tensor>& Binder::take(const std::string& name,
                                                         const std::vector<int64_t>& shape) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail<ModelError>("tensor '", name, "' is missing.", kConvertAgain);
  if (found->second.shape != shape) {
    fail<ModelError>("tensor '", name, "' has shape ", describe(found->second.shape),
                     ", but the config needs ", describe(shape), ".", kConvertAgain);
  }
  taken_.insert(&found->second);
  return *found;
}

}  // namespace ratchet
