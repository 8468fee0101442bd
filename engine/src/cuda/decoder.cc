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
  const auto upload = [&](const DecoderLayerWeights& layer) {
    const auto& [self, cross, tags, ffn] = layer;
    return Layer{.self = attention(std::array{self.query, self.key, self.value}, self),
                 .cross = attention({&cross.query, 1}, cross),
                 .tags = tags ? std::optional(attention({&tags->query, 1}, *tags)) : std::nullopt,
                 .ffn = {device.panels({&ffn.up, 1}, kProjectionSide),
                         device.panels({&ffn.down, 1}, kProjectionSide), device.affine(ffn.norm)},
                 .findings = {}};
  };
  for (const DecoderLayerWeights& layer : weights.layers) layers_.push_back(upload(layer));
  for (const DecoderLayerWeights& layer : weights.impression_layers) {
    impression_layers_.emplace_back(upload(layer)).findings =
        device.panels(std::array{layer.cross.key, layer.cross.value}, kProjectionSide, heads);
  }
}

// Adds a pass's stages to a program, one sublayer at a time.
class Decoder::Pass {
 public:
  Pass(const Decoder& decoder, Program& program, const gpu::Buffers& buffers, int batch)
      : config_(decoder.config_),
        sizes_(config_.decoder),
        program_(program),
        buffers_(buffers),
        rows_{.count = batch,
              .control = buffers.control().device(),
              .history = buffers.history().device(),
              .positions = sizes_.positions,
              .section_starts =
                  sizes_.impression_layers > 0 ? program.allocate<int32_t>(batch) : nullptr,
              .of_impression = false},
        width_(decoder.output_.depth),
        all_heads_(decoder.layers_[0].self.out.depth),
        ffn_width_(decoder.layers_[0].ffn.out.depth) {
    program.add(Embedding{rows_, decoder.embedding_, decoder.positions_, sizes_.embedding_scale,
                          sizes_.width, residual_, width_,
                          config_.tokens.impression.value_or(kNoToken)});
  }

  void attend_to_text(const Sublayer& sublayer, int attention) {
    attend(sublayer, Source::kText, keys_values(buffers_.text_cache(), attention), 1, nullptr);
  }

  void attend_to_views(const Sublayer& sublayer, int attention, bool recorded) {
    attend(sublayer, Source::kMemory, keys_values(buffers_.image_cache(), attention), config_.views,
           recorded ? buffers_.attention() : nullptr);
  }

  void attend_to_tags(const Sublayer& sublayer, int attention) {
    attend(sublayer, Source::kMemory, keys_values(buffers_.tag_cache(), attention), 1, nullptr);
  }

  void attend_to_findings(const Sublayer& sublayer, int attention, bool recorded) {
    attend(sublayer, Source::kFindings, keys_values(buffers_.text_cache(), attention), 1,
           recorded ? buffers_.attention() + config_.image_attention_size() : nullptr);
  }

  void feed_forward(const Sublayer& sublayer) {
    Projection up = project_in(sublayer.in, hidden_, ffn_width_);
    up.negative_slope = sizes_.ffn_negative_slope;
    program_.add(up);
    add_update(sublayer, hidden_);
  }

  void keep_findings(const Panels& matrix, int attention) {
    Projection projection = project_in(matrix, nullptr, 0);
    projection.cache = keys_values(buffers_.text_cache(), attention);
    program_.add(projection);
  }

  void score(const Panels& matrix) {
    program_.add(project_in(matrix, buffers_.logits(), sizes_.vocabulary_size));
  }

  // Its rows have been passed over so far, and still hold their embeddings.
  void turn_to_impression() {
    rows_.of_impression = true;
    pending_norm_ = {};
  }

 private:
  float* new_rows(size_t pitch) const { return program_.allocate<float>(rows_.count * pitch); }

  KeysValues keys_values(const gpu::Buffers::Cache& cache, int attention) const {
    return {cache.tensor(2 * attention), cache.tensor(2 * attention + 1), sizes_.heads,
            cache.length, round_up(sizes_.head_width, kPack)};
  }

  Projection project_in(const Panels& matrix, float* output, int pitch) const {
    return {.rows = rows_,
            .matrix = matrix,
            .input = pending_norm_.scale != nullptr ? sum_ : residual_,
            .norm = {pending_norm_, sizes_.width, sizes_.layer_norm_epsilon, residual_},
            .output = output,
            .pitch = pitch};
  }

  void add_update(const Sublayer& sublayer, const float* input) {
    program_.add(Projection{.rows = rows_,
                            .matrix = sublayer.out,
                            .input = input,
                            .residual = residual_,
                            .output = sum_,
                            .pitch = width_});
    pending_norm_ = sublayer.norm;
  }

  void attend(const Sublayer& sublayer, Source source, const KeysValues& cache, int views,
              float* record) {
    Projection in = project_in(sublayer.in, queries_, all_heads_);
    if (source == Source::kText) in.cache = cache;
    program_.add(in);
    program_.add(Attention{.rows = rows_,
                           .cache = cache,
                           .source = source,
                           .present = buffers_.present(),
                           .views = views,
                           .pad_token = config_.tokens.pad,
                           .mask_pad_queries = sizes_.mask_pad_queries,
                           .score_scale = 1 / std::sqrt(static_cast<float>(sizes_.head_width)),
                           .queries = queries_,
                           .output = attended_,
                           .pitch = all_heads_,
                           .record = record,
                           .record_pitch = static_cast<int64_t>(config_.attention_size())});
    add_update(sublayer, attended_);
  }

  const Config& config_;
  const DecoderConfig& sizes_;
  Program& program_;
  const gpu::Buffers& buffers_;
  Rows rows_;
  int width_;
  int all_heads_;
  int ffn_width_;
  float* residual_ = new_rows(width_);  // a sublayer's input
  float* sum_ = new_rows(width_);  // that plus its update, which the next projection normalises
  float* queries_ = new_rows(all_heads_);
  float* attended_ = new_rows(all_heads_);
  float* hidden_ = new_rows(ffn_width_);
  Affine pending_norm_{};
};

void Decoder::write(Program& program, const gpu::Buffers& buffers, int batch) const {
  const DecoderConfig& sizes = config_.decoder;
  Pass pass(*this, program, buffers, batch);
  for (int index = 0; index < sizes.layers; ++index) {
    const Layer& layer = layers_[index];
    pass.attend_to_text(layer.self, index);
    pass.attend_to_views(layer.cross, index, index + 1 == sizes.layers);
    if (layer.tags) pass.attend_to_tags(*layer.tags, index);
    pass.feed_forward(layer.ffn);
  }
  pass.score(output_);
  if (sizes.impression_layers == 0) return;

  // The findings come first, since an impression may attend to rows of the same pass.
  const auto self_attention = [&](int index) { return sizes.layers + 2 * index; };
  for (int index = 0; index < sizes.impression_layers; ++index) {
    pass.keep_findings(impression_layers_[index].findings, self_attention(index) + 1);
  }
  pass.turn_to_impression();
  for (int index = 0; index < sizes.impression_layers; ++index) {
    const Layer& layer = impression_layers_[index];
    pass.attend_to_text(layer.self, self_attention(index));
    pass.attend_to_findings(layer.cross, self_attention(index) + 1,
                            index + 1 == sizes.impression_layers);
    pass.feed_forward(layer.ffn);
  }
  pass.score(output_);
}

}  // namespace ratchet::cuda
