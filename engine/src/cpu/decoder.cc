#include "cpu/decoder.h"

#include <algorithm>

#include "cpu/folding.h"

namespace ratchet::cpu {

Decoder::Decoder(const Context& context, const ModelFile& file, Precision precision, bool may_fold,
                 Arena& arena)
    : folded(may_fold && !file.config.hierarchy && folding_pays(file.config.decoder)),
      embedding(file.weights, file.config.decoder.embedding_scale, precision, arena) {
  const auto pack = [&](std::initializer_list<Linear> parts) {
    file.container.file().release_pages();  // so that the weights are never resident twice
    return PackedMatrix(context.kernels, parts, precision, arena);
  };
  const auto cross_attention = [&](const AttentionWeights& w) {
    return CrossAttention{pack({w.key, w.value}), pack({w.query}), pack({w.output}),
                          copy_to(arena, w.norm)};
  };
  const auto add_layer = [&](const DecoderLayerWeights& weights) {
    const auto& [self, cross, tags, ffn] = weights;
    Layer& layer = layers.emplace_back();
    if (folded) {
      const int heads = file.config.decoder.heads;
      const FoldedForText text = fold_for_text(context, self, heads, precision);
      layer.self_input = pack({text.query.view()});
      layer.self_output = pack({text.output.view()});
      const FoldedForImage image = fold_for_image(context, cross, heads, precision);
      layer.cross.memory = pack({image.keys.view(), image.values.view(), image.offsets.view()});
      layer.cross.norm = copy_to(arena, cross.norm);
    } else {
      layer.self_input = pack({self.query, self.key, self.value});
      layer.self_output = pack({self.output});
      layer.cross = cross_attention(cross);
    }
    if (tags) layer.tags = cross_attention(*tags);
    layer.ffn_up = pack({ffn.up});
    layer.ffn_down = pack({ffn.down});
    layer.self_norm = copy_to(arena, self.norm);
    layer.ffn_norm = copy_to(arena, ffn.norm);
  };
  std::ranges::for_each(file.weights.layers, add_layer);
  std::ranges::for_each(file.weights.impression_layers, add_layer);
  if (Shortlist::pays(file.weights.output.weight, precision)) {
    shortlist.emplace(context.kernels, file.weights.output, arena);
  }
  output = pack({file.weights.output});
}

}  // namespace ratchet::cpu
