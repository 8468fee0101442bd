#include "papers/hierarchical/hierarchical.h"

#include <algorithm>
#include <utility>

#include "model/config_reader.h"
#include "papers/hierarchical/reader.h"

namespace ratchet::hierarchical {
namespace {

constexpr int kMaxTopTags = 256;

LungFinderParts read_lung_finder(const JsonView& json, Config& config, Binder& tensors) {
  const std::vector<int> outputs = json["outputs"].integers(1, kMaxWidth);
  const NetworkConfig& network =
      config.host_networks.emplace_back(read_network(json, "lungs", 1, outputs));
  int64_t values = 0;
  for (const int output : outputs) {
    const BufferShape& shape = network.buffers[output];
    values += static_cast<int64_t>(shape.size());
    if (shape.channels % kAnchorValues != 0 || values > kMaxVocabulary ||
        std::ranges::count(network.steps, output, &ImageStep::source) > 0) {
      json["outputs"].reject("small buffers of whole anchors, which no step reads");
    }
  }
  return {outputs, json["margin"].number(0, 1),
          tensors.floats("lungs.anchors", {values / kAnchorValues, 4})};
}

PatchGrid read_patches(const JsonView& json, Config& config) {
  const NetworkConfig& network =
      config.networks.emplace_back(read_network(json, "patches", kPatches));
  const int spare_rows = config.preprocessing.rows - network.input().rows;
  const int spare_columns = config.preprocessing.columns - network.input().columns;
  if (network.output().pixels() != 1 || spare_rows < 0 || spare_columns < 0) {
    json.reject("a network from a part of the image to one pixel");
  }
  constexpr int kSteps = kPatchesPerSide - 1;
  return {network.input(), read_int(json["step_down"], 0, spare_rows / kSteps),
          read_int(json["step_across"], 0, spare_columns / kSteps)};
}

AbnormalityParts read_abnormality(const JsonView& json, int embedding, Binder& tensors) {
  const int hidden = read_int(json["width"], 1, kMaxWidth);
  return {.threshold = json["threshold"].number(0, 1),
          .near = tensors.linear("abnormality.near", hidden, 9 * embedding),
          .whole = tensors.linear("abnormality.whole", hidden, kPatches * hidden),
          .output = tensors.linear("abnormality.output", 1, hidden),
          .patch = tensors.linear("abnormality.patch", 1, embedding)};
}

TaggerParts read_tagger(const JsonView& json, const Config& config, Binder& tensors) {
  std::vector<std::string> tags = read_names(json["tags"]);
  if (config.observes() &&
      !std::ranges::equal(tags, config.head.findings, {}, {}, &Finding::name)) {
    json["tags"].reject("the head's findings");
  }
  const int channels = config.grid().channels;
  const auto count = static_cast<int>(tags.size());
  const int heads = read_int(json["heads"], 1, kMaxWidth);
  const int inner = heads * read_int(json["head_width"], 1, kMaxWidth / heads);
  const int width = read_int(json["width"], 1, kMaxWidth);
  return {.tags = std::move(tags),
          .top = read_int(json["top"], 1, std::min(count, kMaxTopTags)),
          .heads = heads,
          .attention = tensors.attention("tagger.attention", channels, inner, width),
          .output = tensors.linear("tagger.output", count, width),
          .thresholds = config.observes() ? std::span<const float>()
                                          : tensors.floats("tagger.thresholds", {count})};
}

void bind_encoders(Parts& parts, const Config& config, Binder& tensors) {
  const DecoderConfig& sizes = config.decoder;
  const int channels = config.grid().channels;
  const double cells = sizes.memories[kViewMemory].rows();
  limit_cost(
      "data encoder",
      cells * std::max({3 * sizes.attention_width(), sizes.ffn_width, sizes.width, channels}), 27);
  limit_cost("attention among cells", cells * config.grid().pixels() * sizes.attention_width(), 33);

  const auto attention = [&](const char* name) {
    return tensors.sublayer(name, SublayerKind::kSelfAttention, sizes);
  };
  const auto feed_forward = [&](const char* name) {
    return tensors.sublayer(name, SublayerKind::kFeedForward, sizes);
  };
  const auto tags = static_cast<int>(parts.tagger.tags.size());
  parts.data_encoder = {tensors.linear("data_encoder.projection", sizes.width, channels),
                        attention("data_encoder.cells"), attention("data_encoder.views"),
                        feed_forward("data_encoder.ffn")};
  parts.tag_encoder = {
      tensors.matrix("tag_encoder.embedding", config.observes() ? tags * kStates + 2 : tags + 1,
                     sizes.width),
      attention("tag_encoder.attention"), feed_forward("tag_encoder.ffn")};
}

void add_stacks(const JsonView& json, int tag_rows, Config& config) {
  DecoderConfig& decoder = config.decoder;
  const JsonView sizes = json["decoder"];
  if (decoder.gelu || decoder.norm_first || decoder.final_norm) sizes.reject("the paper's layers");
  if (decoder.mask_pad_queries) sizes["mask_pad_queries"].reject("false");
  decoder.memories = {{"cross", Origin::kHost, 0, config.views, config.grid().pixels()},
                      {"tags", Origin::kHost, 0, 1, tag_rows}};
  add_stack(decoder, "findings",
            {"decoder",
             read_int(sizes["layers"], 1, kMaxLayers),
             {{"cross", kViewMemory}, {"tags", kTagMemory}}});

  const int layers = read_int(sizes["impression_layers"], 0, kMaxLayers);
  if (layers == 0) return;
  const JsonView token = json["tokens"]["impression"];
  const int opening = read_int(token, 0, decoder.vocabulary_size - 1);
  if (opening == config.tokens.start || opening == config.tokens.end) {
    token.reject("another token than the start and the end");
  }
  decoder.memories.push_back({"findings", Origin::kStack, 0, decoder.positions, 1});
  add_stack(decoder, "impression", {"decoder.impression", layers, {{"cross", kFindingsMemory}}},
            opening);
}

}  // namespace
}  // namespace ratchet::hierarchical

namespace ratchet {

Lowered lower_hierarchical(const JsonView& json, const JsonView& preprocessing, Binder& tensors) {
  using namespace hierarchical;
  const Preprocessing crop{
      .rows = read_int(preprocessing["rows"], 1, kMaxImageSide),
      .columns = read_int(preprocessing["columns"], 1, kMaxImageSide),
      .resize = preprocessing["resize"].choice<Resize>({{"area", Resize::kArea}})};
  Config config = read_encoder(json, crop, "features");
  read_decoder(json, config);

  Parts parts{};
  parts.lungs = read_lung_finder(json["lungs"], config, tensors);
  parts.patches = read_patches(json["patches"], config);
  const int embedding = config.networks[kPatchNetwork].output().channels;
  parts.abnormality = read_abnormality(json["abnormality"], embedding, tensors);
  parts.tagger = read_tagger(json["tagger"], config, tensors);
  const auto tags = static_cast<int>(parts.tagger.tags.size());
  add_stacks(json, config.observes() ? tags + 1 : parts.tagger.top, config);
  bind_encoders(parts, config, tensors);
  return {std::move(config),
          [parts](const Config& lowered, const Weights& weights, Precision precision) {
            return std::make_unique<Reader>(lowered, weights, parts, precision);
          }};
}

}  // namespace ratchet
