#include "cuda/decoder.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "cuda/decoder_kernels.h"

namespace ratchet::cuda {

Decoder::Decoder(const Config& config, const Weights& weights, DeviceWeights& device)
    : config_(config),
      embedding_(device.table(weights.embedding)),
      positions_(device.floats(weights.positions)),
      output_(device.panels({&weights.output, 1}, kProjectionSide)) {
  if (config.decoder.positions > kMostAttended || config.memory_cells() > kMostAttended) {
    fail<BackendError>("the cuda back end attends to at most ", kMostAttended,
                       " positions or image cells, but this model has ", config.decoder.positions,
                       " and ", config.memory_cells(), ". Use another back end.");
  }
  const Groups heads{config.decoder.head_width};
  const auto attention = [&](std::span<const Linear> in, const AttentionWeights& source) {
    return Sublayer{device.panels(in, kProjectionSide, heads),
                    device.panels({&source.output, 1}, kProjectionSide, {}, heads),
                    device.affine(source.norm)};
  };
  for (const DecoderLayerWeights& layer : weights.layers) {
    layers_.push_back(
        {attention(std::array{layer.self.query, layer.self.key, layer.self.value}, layer.self),
         attention({&layer.cross.query, 1}, layer.cross),
         {device.panels({&layer.ffn.up, 1}, kProjectionSide),
          device.panels({&layer.ffn.down, 1}, kProjectionSide), device.affine(layer.ffn.norm)}});
  }
}

void Decoder::write(Program& program, const gpu::Buffers& buffers, int batch) const {
  const DecoderConfig& sizes = config_.decoder;
  const Rows rows{batch, buffers.control().device(), buffers.history().device(), sizes.positions};
  const int width = output_.depth;
  const int all_heads = layers_[0].self.out.depth;
  const int ffn_width = layers_[0].ffn.out.depth;
  const auto new_rows = [&](size_t pitch) { return program.allocate<float>(batch * pitch); };
  float* residual = new_rows(width);  // a sublayer's input
  float* sum = new_rows(width);       // that plus its update, which the next projection normalises
  float* queries = new_rows(all_heads);
  float* attended = new_rows(all_heads);
  float* hidden = new_rows(ffn_width);

  Affine pending_norm{};
  const auto project_in = [&](const Panels& matrix, float* output, int pitch) {
    return Projection{.rows = rows,
                      .matrix = matrix,
                      .input = pending_norm.scale != nullptr ? sum : residual,
                      .norm = {pending_norm, sizes.width, sizes.layer_norm_epsilon, residual},
                      .output = output,
                      .pitch = pitch};
  };
  const auto add_update = [&](const Sublayer& sublayer, const float* input) {
    program.add(Projection{.rows = rows,
                           .matrix = sublayer.out,
                           .input = input,
                           .residual = residual,
                           .output = sum,
                           .pitch = width});
    pending_norm = sublayer.norm;
  };
  const auto add_attention = [&](const Sublayer& sublayer, const gpu::Buffers::Cache& cache,
                                 int layer, bool to_text) {
    const KeysValues keys_values{cache.tensor(2 * layer), cache.tensor(2 * layer + 1), sizes.heads,
                                 cache.length, round_up(sizes.head_width, kPack)};
    Projection in = project_in(sublayer.in, queries, all_heads);
    if (to_text) in.cache = keys_values;
    program.add(in);
    const bool recorded = !to_text && layer + 1 == sizes.layers;
    program.add(Attention{.rows = rows,
                          .cache = keys_values,
                          .to_text = to_text,
                          .present = buffers.present(),
                          .views = config_.views,
                          .pad_token = config_.tokens.pad,
                          .mask_pad_queries = sizes.mask_pad_queries,
                          .score_scale = 1 / std::sqrt(static_cast<float>(sizes.head_width)),
                          .queries = queries,
                          .output = attended,
                          .pitch = all_heads,
                          .record = recorded ? buffers.attention() : nullptr});
    add_update(sublayer, attended);
  };

  program.add(
      Embedding{rows, embedding_, positions_, sizes.embedding_scale, sizes.width, residual, width});
  for (int index = 0; index < sizes.layers; ++index) {
    const Layer& layer = layers_[index];
    add_attention(layer.self, buffers.text_cache(), index, true);
    add_attention(layer.cross, buffers.image_cache(), index, false);
    Projection up = project_in(layer.ffn.in, hidden, ffn_width);
    up.negative_slope = sizes.ffn_negative_slope;
    program.add(up);
    add_update(layer.ffn, hidden);
  }
  program.add(project_in(output_, buffers.logits(), sizes.vocabulary_size));
}

}  // namespace ratchet::cuda
