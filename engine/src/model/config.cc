#include "model/config.h"

#include <algorithm>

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
constexpr int kMaxTopTags = 256;
constexpr size_t kMaxTagBytes = 1024;
constexpr size_t kMaxActivations = size_t{1} << 29;

int integer(const JsonView& field, int least, int most) {
  return static_cast<int>(field.integer(least, most));
}

bool optional_flag(const JsonView& json, const char* key) {
  return json.has(key) && json[key].flag();
}

Preprocessing parse_preprocessing(const JsonView& json, bool is_hierarchical) {
  if (is_hierarchical) {
    return {.rows = integer(json["rows"], 1, kMaxImageSide),
            .columns = integer(json["columns"], 1, kMaxImageSide),
            .resize = json["resize"].choice<Resize>({{"area", Resize::kArea}})};
  }
  const int size = integer(json["size"], 1, kMaxImageSide);
  return {.rows = size,
          .columns = size,
          .resize = json["resize"].choice<Resize>({{"bilinear", Resize::kBilinear},
                                                   {"nearest", Resize::kNearest},
                                                   {"area", Resize::kArea}})};
}

std::vector<BufferShape> parse_buffers(const JsonView& json) {
  std::vector<BufferShape> buffers;
  size_t activations = 0;
  for (const JsonView& buffer : json.elements()) {
    buffers.push_back({.rows = integer(buffer["rows"], 1, kMaxImageSide),
                       .columns = integer(buffer["columns"], 1, kMaxImageSide),
                       .channels = integer(buffer["channels"], 1, kMaxWidth)});
    activations += buffers.back().size();
    if (activations > kMaxActivations) json.reject(concat("at most ", kMaxActivations, " values"));
  }
  if (buffers.empty() || buffers[0].channels != 1) {
    json.reject("a list that starts with the preprocessed image");
  }
  return buffers;
}

void check_step(const JsonView& json, const ImageStep& step, const BufferShape& source,
                const BufferShape& target) {
  const auto windows_in = [&](int extent) {
    const int slack =
        extent + 2 * step.padding - step.kernel + (step.overhang ? step.stride - 1 : 0);
    return slack < 0 ? 0 : slack / step.stride + 1;
  };
  if (windows_in(source.rows) != target.rows || windows_in(source.columns) != target.columns) {
    json.reject("a step whose windows match its target's rows and columns");
  }
  if (step.is_pooling() && (step.in_channels != step.out_channels || step.relu)) {
    json.reject("a pooling step that keeps its channels and has no ReLU after it");
  }
  if ((step.overhang || step.add) && (step.op != ImageOp::kMaxPool || step.padding != 0 ||
                                      step.kernel != step.stride || step.preactivation)) {
    json.reject("plain max pooling with a stride of its kernel, since it overhangs or adds");
  }
  if (step.op == ImageOp::kSeparableConvolution &&
      (step.kernel != 3 || step.stride != 1 || step.padding != 1 || step.preactivation)) {
    json.reject("a separable convolution of kernel 3, stride 1, padding 1 and no preactivation");
  }
}

// `filled` counts each buffer's written channels. A step reads only those, and appends to them or
// starts its target afresh, so no step can see uninitialised values or its own output.
ImageStep parse_step(const JsonView& json, const std::vector<BufferShape>& buffers,
                     std::vector<int>& filled) {
  const int last_buffer = static_cast<int>(buffers.size()) - 1;
  ImageStep step;
  step.name = json["name"].text();
  step.op = json["op"].choice<ImageOp>({{"convolution", ImageOp::kConvolution},
                                        {"separable_convolution", ImageOp::kSeparableConvolution},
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
  step.overhang = optional_flag(json, "overhang");
  step.add = optional_flag(json, "add");
  check_step(json, step, source, target);

  const int end_channel = step.first_channel + step.out_channels;
  if (step.add && end_channel != filled[step.target]) {
    json.reject("a step that adds to the last channels that were written");
  }
  filled[step.target] = end_channel;
  return step;
}

// The last step's target must be written whole, and so must `outputs`.
EncoderConfig parse_encoder(const JsonView& json, const std::vector<int>& outputs = {}) {
  EncoderConfig encoder{.buffers = parse_buffers(json["buffers"]), .steps = {}};
  std::vector<int> filled(encoder.buffers.size());
  filled[0] = 1;
  for (const JsonView& step : json["steps"].elements()) {
    encoder.steps.push_back(parse_step(step, encoder.buffers, filled));
  }
  const auto is_whole = [&](size_t buffer) {
    return buffer < filled.size() && filled[buffer] == encoder.buffers[buffer].channels;
  };
  if (encoder.steps.empty() || !is_whole(encoder.steps.back().target) ||
      !std::ranges::all_of(outputs, is_whole)) {
    json["steps"].reject("steps that write all of the network's output");
  }
  return encoder;
}

LungFinderConfig parse_lung_finder(const JsonView& json) {
  const std::vector<int> outputs = json["outputs"].integers(1, kMaxWidth);
  LungFinderConfig lungs{parse_encoder(json, outputs), outputs, json["margin"].number(0, 1)};
  size_t values = 0;
  for (const int output : outputs) {
    const BufferShape& shape = lungs.network.buffers[output];
    const auto reads_it = [&](const ImageStep& step) { return step.source == output; };
    values += shape.size();
    if (shape.channels % kAnchorValues != 0 || values > size_t{kMaxVocabulary} ||
        std::ranges::any_of(lungs.network.steps, reads_it)) {
      json["outputs"].reject("small buffers of whole anchors, which no step reads");
    }
  }
  return lungs;
}

TaggerConfig parse_tagger(const JsonView& json) {
  std::vector<std::string> tags;
  for (const JsonView& tag : json["tags"].elements()) {
    if (tag.text().size() > kMaxTagBytes || tags.size() == kMaxWidth) {
      json["tags"].reject(concat("at most ", kMaxWidth, " names of ", kMaxTagBytes, " bytes"));
    }
    tags.push_back(tag.text());
  }
  const int heads = integer(json["heads"], 1, kMaxWidth);
  return {.tags = tags,
          .top = integer(json["top"], 1, std::min(static_cast<int>(tags.size()), kMaxTopTags)),
          .heads = heads,
          .head_width = integer(json["head_width"], 1, kMaxWidth / heads),
          .width = integer(json["width"], 1, kMaxWidth)};
}

HierarchyConfig parse_hierarchy(const JsonView& json, const Preprocessing& input) {
  const JsonView patches = json["patches"];
  const EncoderConfig network = parse_encoder(patches);
  const int spare_rows = input.rows - network.buffers[0].rows;
  const int spare_columns = input.columns - network.buffers[0].columns;
  if (network.output().pixels() != 1 || spare_rows < 0 || spare_columns < 0) {
    patches.reject("a network from a part of the image to one pixel");
  }
  constexpr int kSteps = kPatchesPerSide - 1;
  return {.lungs = parse_lung_finder(json["lungs"]),
          .patches = network,
          .patch_step_down = integer(patches["step_down"], 0, spare_rows / kSteps),
          .patch_step_across = integer(patches["step_across"], 0, spare_columns / kSteps),
          .abnormality_width = integer(json["abnormality"]["width"], 1, kMaxWidth),
          .abnormality_threshold = json["abnormality"]["threshold"].number(0, 1),
          .tagger = parse_tagger(json["tagger"])};
}

DecoderConfig parse_decoder(const JsonView& json, bool is_hierarchical) {
  if (is_hierarchical && json["mask_pad_queries"].flag()) json["mask_pad_queries"].reject("false");
  const int heads = integer(json["heads"], 1, kMaxWidth);
  return {
      .layers = integer(json["layers"], 1, kMaxLayers),
      .width = integer(json["width"], 1, kMaxWidth),
      .heads = heads,
      .head_width = integer(json["head_width"], 1, kMaxWidth / heads),
      .ffn_width = integer(json["ffn_width"], 1, kMaxWidth),
      .vocabulary_size = integer(json["vocabulary_size"], 3, kMaxVocabulary),
      .positions = integer(json["positions"], 1, kMaxWidth),
      .embedding_scale = json["embedding_scale"].number(0, kMaxWidth),
      .layer_norm_epsilon = json["layer_norm_epsilon"].number(0, 1),
      .ffn_negative_slope = json["ffn_negative_slope"].number(0, 1),
      .mask_pad_queries = json["mask_pad_queries"].flag(),
      .impression_layers = is_hierarchical ? integer(json["impression_layers"], 0, kMaxLayers) : 0};
}

SpecialTokens parse_tokens(const JsonView& json, const DecoderConfig& decoder) {
  const auto id = [&](const char* key) {
    return integer(json[key], 0, decoder.vocabulary_size - 1);
  };
  if (decoder.impression_layers > 0 &&
      (id("impression") == id("start") || id("impression") == id("end"))) {
    json["impression"].reject("another token than the start and the end");
  }
  return {.pad = id("pad"),
          .start = id("start"),
          .end = id("end"),
          .impression = json.has("impression") ? std::optional(id("impression")) : std::nullopt};
}

}  // namespace

int LungFinderConfig::anchors() const {
  size_t values = 0;
  for (const int output : outputs) values += network.buffers[output].size();
  return static_cast<int>(values / kAnchorValues);
}

Config parse_config(std::string_view config_json, std::string_view preprocessing_json) {
  const nlohmann::json config_root = parse_json(config_json, "config");
  const nlohmann::json preprocessing_root = parse_json(preprocessing_json, "preprocessing");
  const JsonView json(config_root, "config");
  const bool is_hierarchical =
      json["kind"].choice<bool>({{"ratchet", false}, {"hierarchical", true}});

  const Preprocessing input =
      parse_preprocessing({preprocessing_root, "preprocessing"}, is_hierarchical);
  const DecoderConfig decoder = parse_decoder(json["decoder"], is_hierarchical);
  const EncoderConfig encoder = parse_encoder(json["encoder"]);
  if (encoder.buffers[0].rows != input.rows || encoder.buffers[0].columns != input.columns) {
    json["encoder"]["buffers"].reject("a list that starts with the preprocessed image");
  }
  if (!is_hierarchical && encoder.output().channels != decoder.width) {
    json["encoder"]["steps"].reject(
        concat("steps that end in the decoder's ", decoder.width, " channels"));
  }
  return {
      .precision = json["precision"].choice<Precision>(
          {{"fp32", Precision::kFp32}, {"fp16", Precision::kFp16}, {"int8", Precision::kInt8}}),
      .views = json.has("views") ? integer(json["views"], 1, kMaxViews) : 1,
      .preprocessing = input,
      .encoder = encoder,
      .decoder = decoder,
      .tokens = parse_tokens(json["tokens"], decoder),
      .hierarchy = is_hierarchical ? std::optional(parse_hierarchy(json, input)) : std::nullopt};
}

}  // namespace ratchet
