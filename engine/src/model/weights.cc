#include "model/weights.h"

#include <algorithm>
#include <bit>
#include <set>
#include <string>

#include "base/error.h"

namespace ratchet {
namespace {

constexpr std::string_view kConvertAgain = " Convert the checkpoint again.";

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

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

class Binder {
 public:
  explicit Binder(const Container& container) : tensors_(container.tensors()) {}

  std::span<const float> floats(const std::string& name, const std::vector<int64_t>& shape) {
    const Tensor& tensor = take(name, shape).second;
    if (tensor.type != DataType::kFloat32) {
      fail<ModelError>("tensor '", name, "' must be F32.", kConvertAgain);
    }
    return {reinterpret_cast<const float*>(tensor.bytes.data()),
            tensor.bytes.size() / sizeof(float)};
  }

  Matrix matrix(const std::string& name, int rows, int columns) {
    const auto& [stored_name, tensor] = take(name, {rows, columns});
    const bool scaled = tensor.type == DataType::kInt8;
    return {.name = stored_name,
            .type = tensor.type,
            .rows = rows,
            .columns = columns,
            .values = tensor.bytes.data(),
            .row_scales = scaled ? floats(name + ".row_scales", {rows}).data() : nullptr};
  }

  Linear linear(const std::string& name, int outputs, int inputs) {
    return {matrix(name, outputs, inputs), floats(name + ".bias", {outputs})};
  }

  ScaleShift scale_shift(const std::string& name, int size) {
    return {floats(name + ".scale", {size}), floats(name + ".shift", {size})};
  }

  std::vector<ImageStepWeights> image_network(const EncoderConfig& network) {
    std::vector<ImageStepWeights> weights;
    for (const ImageStep& step : network.steps) {
      ImageStepWeights& bound = weights.emplace_back();
      if (step.preactivation) {
        bound.preactivation = scale_shift(step.name + ".preactivation", step.in_channels);
      }
      if (step.op == ImageOp::kSeparableConvolution) {
        bound.depthwise = matrix(step.name + ".depthwise", step.in_channels, 9);
      }
      if (!step.is_pooling()) {
        bound.convolution = linear(step.name, step.out_channels, step.matrix_inputs());
      }
    }
    return weights;
  }

  AttentionWeights bare_attention(const std::string& name, int inputs, int inner, int outputs) {
    return {.query = linear(name + ".query", inner, inputs),
            .key = linear(name + ".key", inner, inputs),
            .value = linear(name + ".value", inner, inputs),
            .output = linear(name + ".output", outputs, inner),
            .norm = {}};
  }

  AttentionWeights attention(const std::string& name, const DecoderConfig& sizes) {
    AttentionWeights weights =
        bare_attention(name, sizes.width, sizes.attention_width(), sizes.width);
    weights.norm = scale_shift(name + ".norm", sizes.width);
    return weights;
  }

  FeedForwardWeights feed_forward(const std::string& name, const DecoderConfig& sizes) {
    return {.up = linear(name + ".up", sizes.ffn_width, sizes.width),
            .down = linear(name + ".down", sizes.width, sizes.ffn_width),
            .norm = scale_shift(name + ".norm", sizes.width)};
  }

  std::vector<DecoderLayerWeights> layers(const std::string& prefix, int count,
                                          const DecoderConfig& sizes, bool read_tags) {
    std::vector<DecoderLayerWeights> weights;
    for (int layer = 0; layer < count; ++layer) {
      const std::string name = concat(prefix, layer);
      weights.push_back(
          {.self = attention(name + ".self", sizes),
           .cross = attention(name + ".cross", sizes),
           .tags = read_tags ? std::optional(attention(name + ".tags", sizes)) : std::nullopt,
           .ffn = feed_forward(name + ".ffn", sizes)});
    }
    return weights;
  }

  // A spare tensor means that the config describes a smaller network than was trained.
  void require_all_taken() const {
    for (const auto& [name, tensor] : tensors_) {
      if (!taken_.contains(&tensor)) {
        fail<ModelError>("the config has no use for tensor '", name, "'.", kConvertAgain);
      }
    }
  }

 private:
  const std::pair<const std::string, Tensor>& take(const std::string& name,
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

  const std::map<std::string, Tensor>& tensors_;
  std::set<const Tensor*> taken_;
};

HierarchyWeights bind_hierarchy(Binder& bind, const Config& config, const HierarchyConfig& sizes) {
  const DecoderConfig& text = config.decoder;
  const TaggerConfig& tagger = sizes.tagger;
  const int channels = config.encoder.output().channels;
  const int embedding = sizes.patches.output().channels;
  const int hidden = sizes.abnormality_width;
  const auto tags = static_cast<int>(tagger.tags.size());
  return {
      .lungs = bind.image_network(sizes.lungs.network),
      .anchors = bind.floats("lungs.anchors", {sizes.lungs.anchors(), 4}),
      .patches = bind.image_network(sizes.patches),
      .abnormality = {.near = bind.linear("abnormality.near", hidden, 9 * embedding),
                      .whole = bind.linear("abnormality.whole", hidden, kPatches * hidden),
                      .output = bind.linear("abnormality.output", 1, hidden),
                      .patch = bind.linear("abnormality.patch", 1, embedding)},
      .tagger = {.attention = bind.bare_attention("tagger.attention", channels,
                                                  tagger.heads * tagger.head_width, tagger.width),
                 .output = bind.linear("tagger.output", tags, tagger.width),
                 .thresholds = bind.floats("tagger.thresholds", {tags})},
      .data_encoder = {.projection = bind.linear("data_encoder.projection", text.width, channels),
                       .cells = bind.attention("data_encoder.cells", text),
                       .views = bind.attention("data_encoder.views", text),
                       .ffn = bind.feed_forward("data_encoder.ffn", text)},
      .tag_encoder = {.embedding = bind.matrix("tag_encoder.embedding", tags + 1, text.width),
                      .attention = bind.attention("tag_encoder.attention", text),
                      .ffn = bind.feed_forward("tag_encoder.ffn", text)}};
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

Weights bind_weights(const Container& container, const Config& config) {
  Binder bind(container);
  Weights weights{};
  weights.encoder = bind.image_network(config.encoder);
  const DecoderConfig& decoder = config.decoder;
  weights.embedding = bind.matrix("decoder.embedding", decoder.vocabulary_size, decoder.width);
  weights.positions = bind.floats("decoder.positions", {decoder.positions, decoder.width});
  weights.layers = bind.layers("decoder.", decoder.layers, decoder, config.hierarchy.has_value());
  weights.impression_layers =
      bind.layers("decoder.impression.", decoder.impression_layers, decoder, false);
  weights.output = bind.linear("decoder.output", decoder.vocabulary_size, decoder.width);
  if (config.hierarchy) weights.hierarchy = bind_hierarchy(bind, config, *config.hierarchy);
  bind.require_all_taken();
  return weights;
}

}  // namespace ratchet
