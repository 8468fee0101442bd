#include "model/config.h"

#include "base/error.h"
#include "model/json_view.h"

namespace ratchet {
namespace {

// Far above any real model, and low enough that products of sizes fit their types.
constexpr int kMaxImageSide = 2048;
constexpr int kMaxWidth = 1 << 16;
constexpr int kMaxVocabulary = 1 << 20;
constexpr int kMaxLayers = 1024;
constexpr int kMaxKernel = 15;
constexpr int kMaxViews = 64;
constexpr size_t kMaxActivations = size_t{1} << 29;

int integer(const JsonView& field, int least, int most) {
  return static_cast<int>(field.integer(least, most));
}

Preprocessing parse_preprocessing(const JsonView& json) {
  return {.size = integer(json["size"], 1, kMaxImageSide),
          .resize = json["resize"].choice<Resize>({{"bilinear", Resize::kBilinear},
                                                   {"nearest", Resize::kNearest},
                                                   {"area", Resize::kArea}})};
}

std::vector<BufferShape> parse_buffers(const JsonView& json, int image_size) {
  std::vector<BufferShape> buffers;
  size_t activations = 0;
  for (const JsonView& buffer : json.elements()) {
    buffers.push_back({.rows = integer(buffer["rows"], 1, kMaxImageSide),
                       .columns = integer(buffer["columns"], 1, kMaxImageSide),
                       .channels = integer(buffer["channels"], 1, kMaxWidth)});
    activations += buffers.back().size();
    if (activations > kMaxActivations) json.reject(concat("at most ", kMaxActivations, " values"));
  }
  if (buffers.empty() || buffers[0].rows != image_size || buffers[0].columns != image_size ||
      buffers[0].channels != 1) {
    json.reject("a list that starts with the preprocessed image");
  }
  return buffers;
}

// `filled` counts each buffer's written channels. A step reads only those, and appends to them or
// starts its target afresh, so no step can see uninitialised values or its own output.
ImageStep parse_step(const JsonView& json, const std::vector<BufferShape>& buffers,
                     std::vector<int>& filled) {
  const int last_buffer = static_cast<int>(buffers.size()) - 1;
  ImageStep step;
  step.name = json["name"].text();
  step.op = json["op"].choice<ImageOp>({{"convolution", ImageOp::kConvolution},
                                        {"max_pool", ImageOp::kMaxPool},
                                        {"average_pool", ImageOp::kAveragePool}});
  step.source = integer(json["source"], 0, last_buffer);
  step.target = integer(json["target"], 1, last_buffer);
  if (step.source == step.target) json["target"].reject("another buffer than the source");
  const BufferShape& source = buffers[step.source];
  const BufferShape& target = buffers[step.target];
  step.in_channels = integer(json["in_channels"], 1, filled[step.source]);
  step.first_channel = integer(json["first_channel"], 0, filled[step.target]);
  step.out_channels = integer(json["out_channels"], 1, target.channels - step.first_channel);
  step.kernel = integer(json["kernel"], 1, kMaxKernel);
  step.stride = integer(json["stride"], 1, kMaxKernel);
  step.padding = integer(json["padding"], 0, step.kernel / 2);
  step.preactivation = json["preactivation"].flag();
  step.relu = json["relu"].flag();

  const auto windows_in = [&](int extent) {
    const int slack = extent + 2 * step.padding - step.kernel;
    return slack < 0 ? 0 : slack / step.stride + 1;
  };
  if (windows_in(source.rows) != target.rows || windows_in(source.columns) != target.columns) {
    json.reject("a step whose windows match its target's rows and columns");
  }
  if (step.op != ImageOp::kConvolution && (step.in_channels != step.out_channels || step.relu)) {
    json.reject("a pooling step that keeps its channels and has no ReLU after it");
  }
  filled[step.target] = step.first_channel + step.out_channels;
  return step;
}

EncoderConfig parse_encoder(const JsonView& json, int image_size, int decoder_width) {
  EncoderConfig encoder{.buffers = parse_buffers(json["buffers"], image_size), .steps = {}};
  std::vector<int> filled(encoder.buffers.size());
  filled[0] = 1;
  for (const JsonView& step : json["steps"].elements()) {
    encoder.steps.push_back(parse_step(step, encoder.buffers, filled));
  }
  if (encoder.steps.empty() || encoder.output().channels != decoder_width ||
      filled[encoder.steps.back().target] != decoder_width) {
    json["steps"].reject(concat("steps that end in the decoder's ", decoder_width, " channels"));
  }
  return encoder;
}

DecoderConfig parse_decoder(const JsonView& json) {
  const int heads = integer(json["heads"], 1, kMaxWidth);
  return {.layers = integer(json["layers"], 1, kMaxLayers),
          .width = integer(json["width"], 1, kMaxWidth),
          .heads = heads,
          .head_width = integer(json["head_width"], 1, kMaxWidth / heads),
          .ffn_width = integer(json["ffn_width"], 1, kMaxWidth),
          .vocabulary_size = integer(json["vocabulary_size"], 3, kMaxVocabulary),
          .positions = integer(json["positions"], 1, kMaxWidth),
          .embedding_scale = json["embedding_scale"].number(0, kMaxWidth),
          .layer_norm_epsilon = json["layer_norm_epsilon"].number(0, 1),
          .ffn_negative_slope = json["ffn_negative_slope"].number(0, 1),
          .mask_pad_queries = json["mask_pad_queries"].flag()};
}

SpecialTokens parse_tokens(const JsonView& json, int vocabulary_size) {
  const auto id = [&](const char* key) { return integer(json[key], 0, vocabulary_size - 1); };
  return {.pad = id("pad"),
          .start = id("start"),
          .end = id("end"),
          .impression = json.has("impression") ? std::optional(id("impression")) : std::nullopt};
}

}  // namespace

Config parse_config(std::string_view config_json, std::string_view preprocessing_json) {
  const nlohmann::json config_root = parse_json(config_json, "config");
  const nlohmann::json preprocessing_root = parse_json(preprocessing_json, "preprocessing");
  const JsonView json(config_root, "config");
  if (json["kind"].text() != "ratchet") json["kind"].reject("\"ratchet\"");

  const Preprocessing preprocessing = parse_preprocessing({preprocessing_root, "preprocessing"});
  const DecoderConfig decoder = parse_decoder(json["decoder"]);
  return {.precision = json["precision"].choice<Precision>(
              {{"fp32", Precision::kFp32}, {"fp16", Precision::kFp16}, {"int8", Precision::kInt8}}),
          .views = json.has("views") ? integer(json["views"], 1, kMaxViews) : 1,
          .preprocessing = preprocessing,
          .encoder = parse_encoder(json["encoder"], preprocessing.size, decoder.width),
          .decoder = decoder,
          .tokens = parse_tokens(json["tokens"], decoder.vocabulary_size)};
}

}  // namespace ratchet
