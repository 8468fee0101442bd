#include "cpu/decoder.h"

#include <optional>

#include "cpu/folding.h"

namespace ratchet::cpu {
namespace {

// Fewer weights than this stay in the caches, where int8 is hardly faster.
constexpr int64_t kWeightsWorthRounding = 1 << 23;

bool rough_weights_pay(const DecoderConfig& sizes, Precision precision) {
  const int64_t outputs =
      sizes.layers * (6 * int64_t{sizes.attention_width()} + 2 * int64_t{sizes.ffn_width}) +
      sizes.vocabulary_size;
  return precision != Precision::kInt8 && outputs * sizes.width >= kWeightsWorthRounding;
}

class LayerPacker {
 public:
  LayerPacker(const Context& context, const ModelFile& file, Precision precision, Arena& arena)
      : context_(context), file_(file), precision_(precision), arena_(arena) {}

  PackedMatrix pack(std::initializer_list<Linear> parts) const {
    file_.container.file().release_pages();  // so that the weights are never resident twice
    return {context_.kernels, parts, precision_, arena_};
  }

  // All that a token reads.
  Decoder::Layer layer(const DecoderLayerWeights& weights,
                       const std::optional<FoldedForText>& folded) const {
    const auto& [self, cross, tags, ffn] = weights;
    return {.self_input =
                folded ? pack({folded->query.view()}) : pack({self.query, self.key, self.value}),
            .self_output = pack({folded ? folded->output.view() : self.output}),
            .self_norm = copy_to(arena_, self.norm),
            .cross = attention(cross, folded.has_value()),
            .tags = tags ? std::optional(attention(*tags, false)) : std::nullopt,
            .ffn_up = pack({ffn.up}),
            .ffn_down = pack({ffn.down}),
            .ffn_norm = copy_to(arena_, ffn.norm)};
  }

  void add_memories(Decoder::Layer& layer, const DecoderLayerWeights& weights, bool folded) const {
    if (folded) {
      const auto& [keys, values, offsets] =
          fold_for_image(context_, weights.cross, file_.config.decoder.heads, precision_);
      layer.cross.memory = pack({keys.view(), values.view(), offsets.view()});
    } else {
      layer.cross.memory = pack({weights.cross.key, weights.cross.value});
    }
    if (layer.tags && weights.tags) {
      layer.tags->memory = pack({weights.tags->key, weights.tags->value});
    }
  }

 private:
  Decoder::CrossAttention attention(const AttentionWeights& weights, bool folded) const {
    return {.memory = {},
            .query = folded ? PackedMatrix() : pack({weights.query}),
            .output = folded ? PackedMatrix() : pack({weights.output}),
            .norm = copy_to(arena_, weights.norm)};
  }

  const Context& context_;
  const ModelFile& file_;
  Precision precision_;
  Arena& arena_;
};

}  // namespace

Decoder::Decoder(const Context& context, const ModelFile& file, const Settings& settings,
                 Arena& arena)
    : folded(settings.fold_attention && !file.config.hierarchy &&
             folding_pays(file.config.decoder)),
      embedding(file.weights, file.config.decoder.embedding_scale, settings.precision, arena) {
  const DecoderConfig& sizes = file.config.decoder;
  const bool drafts = settings.rough_weights && rough_weights_pay(sizes, settings.precision);
  const LayerPacker exact(context, file, settings.precision, arena);
  const LayerPacker rough(context, file, Precision::kInt8, arena);
  for (const auto* stack : {&file.weights.layers, &file.weights.impression_layers}) {
    for (const DecoderLayerWeights& weights : *stack) {
      std::optional<FoldedForText> text;
      if (folded) text = fold_for_text(context, weights.self, sizes.heads, settings.precision);
      exact.add_memories(layers.emplace_back(exact.layer(weights, text)), weights, folded);
      if (drafts) rough_layers.push_back(rough.layer(weights, text));
    }
  }
  if (drafts || Shortlist::pays(file.weights.output.weight, settings.precision)) {
    shortlist.emplace(context.kernels, file.weights.output, arena);
  }
  output = exact.pack({file.weights.output});
}

}  // namespace ratchet::cpu
