#include "cpu/decoder.h"

#include <algorithm>
#include <cmath>

namespace ratchet::cpu {
namespace {

// What the authors' frameworks add to a masked score. It is finite, so a query that is masked
// everywhere attends evenly.
constexpr float kMaskedScore = -1e9F;

}  // namespace

Decoder::Decoder(const ModelFile& file, Precision precision, Arena& arena)
    : embedding(file.weights, file.config.decoder.embedding_scale, precision, arena) {
  const auto pack = [&](std::initializer_list<Linear> parts) {
    file.container.file().release_pages();  // so that the weights are never resident twice
    return PackedMatrix(parts, precision, arena);
  };
  for (const DecoderLayerWeights& layer : file.weights.layers) {
    layers.push_back(
        {.self_query_key_value = pack({layer.self.query, layer.self.key, layer.self.value}),
         .self_output = pack({layer.self.output}),
         .self_norm = copy_to(arena, layer.self.norm),
         .cross_query = pack({layer.cross.query}),
         .cross_key_value = pack({layer.cross.key, layer.cross.value}),
         .cross_output = pack({layer.cross.output}),
         .cross_norm = copy_to(arena, layer.cross.norm),
         .ffn_up = pack({layer.ffn_up}),
         .ffn_down = pack({layer.ffn_down}),
         .ffn_norm = copy_to(arena, layer.ffn_norm)});
  }
  output = pack({file.weights.output});
}

DecoderState::DecoderState(const Context& context, const Decoder& decoder, const Config& config)
    : context_(context), decoder_(decoder), config_(config), sizes_(config.decoder) {
  const auto pass_rows = [&](size_t width) { return arena_.allocate<float>(kMaxRows * width); };
  residual_ = pass_rows(sizes_.width);
  update_ = pass_rows(sizes_.width);
  attended_ = pass_rows(sizes_.attention_width());
  logits_ = pass_rows(sizes_.vocabulary_size);
  image_attention_ = pass_rows(config.attention_size());

  const size_t most_rows = std::max(kMaxRows, config.cells());
  const size_t widest = std::max({sizes_.width, 3 * sizes_.attention_width(), sizes_.ffn_width});
  projected_ = arena_.allocate<float>(most_rows * widest);
  quantized_ = arena_.allocate<int16_t>(most_rows * (widest + 1));
  quantized_scales_ = arena_.allocate<float>(most_rows);

  const size_t longest = std::max(sizes_.positions, config.cells());
  text_attention_ = arena_.allocate<float>(static_cast<size_t>(sizes_.heads) * sizes_.positions);
  mask_nothing_ = arena_.allocate<float>(longest);
  mask_everything_ = arena_.allocate<float>(longest);
  std::fill_n(mask_everything_, longest, kMaskedScore);
  allocate(slots_[0]);
}

void DecoderState::allocate(Slot& slot) {
  const auto new_cache = [&](int capacity) {
    const size_t size = static_cast<size_t>(capacity) * sizes_.attention_width();
    return Cache{arena_.allocate<float>(size), arena_.allocate<float>(size), capacity};
  };
  Slot fresh;
  for (int layer = 0; layer < sizes_.layers; ++layer) {
    fresh.text.push_back(new_cache(sizes_.positions));
    fresh.image.push_back(new_cache(config_.cells()));
  }
  fresh.pad_mask = arena_.allocate<float>(sizes_.positions);
  slot = std::move(fresh);
}

void DecoderState::start(int slot, const float* memory) {
  if (slots_[slot].text.empty()) allocate(slots_[slot]);
  for (size_t layer = 0; layer < decoder_.layers.size(); ++layer) {
    const PackedMatrix& projection = decoder_.layers[layer].cross_key_value;
    multiply(projection, memory, config_.cells(), projected_);
    context_.pool.run([&](Slice slice) {
      const Range heads = slice.of(sizes_.heads);
      for (int head = heads.begin; head < heads.end; ++head) {
        for (int cell = 0; cell < config_.cells(); ++cell) {
          store(slots_[slot].image[layer], head, cell,
                projected_ + ptrdiff_t{cell} * projection.outputs());
        }
      }
    });
  }
}

std::span<const Prediction> DecoderState::forward(std::span<const Row> rows) {
  const int count = static_cast<int>(rows.size());
  for (ptrdiff_t i = 0; i < count; ++i) {
    const Row& row = rows[i];
    decoder_.embedding.embed(row.token, row.position, residual_ + i * sizes_.width);
    slots_[row.slot].pad_mask[row.position] = row.token == config_.tokens.pad ? kMaskedScore : 0;
  }

  for (size_t index = 0; index < decoder_.layers.size(); ++index) {
    const Decoder::Layer& layer = decoder_.layers[index];
    multiply(layer.self_query_key_value, residual_, count, projected_);
    attend_to_text(index, rows);
    add_to_residual(layer.self_output, attended_, count, layer.self_norm);

    multiply(layer.cross_query, residual_, count, projected_);
    attend_to_image(index, rows);
    add_to_residual(layer.cross_output, attended_, count, layer.cross_norm);

    multiply(layer.ffn_up, residual_, count, projected_, sizes_.ffn_negative_slope);
    add_to_residual(layer.ffn_down, projected_, count, layer.ffn_norm);
  }

  multiply(decoder_.output, residual_, count, logits_);
  const size_t vocabulary = sizes_.vocabulary_size;
  const size_t attention = config_.attention_size();
  for (size_t i = 0; i < rows.size(); ++i) {
    const float* logits = logits_ + i * vocabulary;
    predictions_[i] = {.logits = {logits, vocabulary},
                       .summary = context_.kernels.summarize(logits, sizes_.vocabulary_size),
                       .attention = {image_attention_ + i * attention, attention}};
  }
  return std::span(predictions_).first(rows.size());
}

void DecoderState::multiply(const PackedMatrix& matrix, const float* input, int rows, float* output,
                            float negative_slope) {
  InputRows in{input, matrix.inputs(), rows};
  if (matrix.precision() == Precision::kInt8) {
    in = matrix.quantize(context_.kernels, in, quantized_, quantized_scales_);
  }
  const OutputRows out{output, matrix.outputs(), negative_slope};
  context_.pool.run(
      [&](Slice slice) { matrix.multiply(context_.kernels, in, out, slice.of(matrix.panels())); });
}

void DecoderState::add_to_residual(const PackedMatrix& matrix, const float* input, int rows,
                                   const ScaleShift& norm) {
  multiply(matrix, input, rows, update_);
  for (ptrdiff_t row = 0; row < rows; ++row) {
    context_.kernels.add_and_normalize(residual_ + row * sizes_.width, update_ + row * sizes_.width,
                                       norm.scale.data(), norm.shift.data(), sizes_.width,
                                       sizes_.layer_norm_epsilon);
  }
}

// `key_value` holds all heads' keys, and then all heads' values.
void DecoderState::store(const Cache& cache, int head, int position, const float* key_value) const {
  const ptrdiff_t width = sizes_.head_width;
  const ptrdiff_t at = (head * cache.capacity + position) * width;
  std::copy_n(key_value + head * width, width, cache.keys + at);
  std::copy_n(key_value + sizes_.attention_width() + head * width, width, cache.values + at);
}

// `query` and `output` hold all heads.
void DecoderState::attend(const Cache& cache, int head, int positions, const float* query,
                          const float* mask, float* weights, float* output) const {
  const ptrdiff_t width = sizes_.head_width;
  context_.kernels.attend({.query = query + head * width,
                           .keys = cache.keys + head * cache.capacity * width,
                           .values = cache.values + head * cache.capacity * width,
                           .stride = width,
                           .mask = mask,
                           .positions = positions,
                           .width = sizes_.head_width,
                           .score_scale = 1 / std::sqrt(static_cast<float>(width)),
                           .weights = weights,
                           .output = output + head * width});
}

bool DecoderState::is_masked_query(const Row& row) const {
  return sizes_.mask_pad_queries && row.token == config_.tokens.pad;
}

// Threads split the heads, so each reads only keys that it stored itself, earlier rows' included.
void DecoderState::attend_to_text(size_t layer, std::span<const Row> rows) {
  const ptrdiff_t width = sizes_.attention_width();
  context_.pool.run([&](Slice slice) {
    const Range heads = slice.of(sizes_.heads);
    for (int head = heads.begin; head < heads.end; ++head) {
      for (ptrdiff_t i = 0; i < std::ssize(rows); ++i) {
        const Row& row = rows[i];
        const Slot& slot = slots_[row.slot];
        const float* query = projected_ + i * 3 * width;
        store(slot.text[layer], head, row.position, query + width);
        attend(slot.text[layer], head, row.position + 1, query,
               is_masked_query(row) ? mask_everything_ : slot.pad_mask,
               text_attention_ + ptrdiff_t{head} * sizes_.positions, attended_ + i * width);
      }
    }
  });
}

// Each layer overwrites the attention record, which leaves the last one's.
void DecoderState::attend_to_image(size_t layer, std::span<const Row> rows) {
  const ptrdiff_t width = sizes_.attention_width();
  const int cells = config_.cells();
  context_.pool.run([&](Slice slice) {
    const Range heads = slice.of(sizes_.heads);
    for (int head = heads.begin; head < heads.end; ++head) {
      for (ptrdiff_t i = 0; i < std::ssize(rows); ++i) {
        attend(slots_[rows[i].slot].image[layer], head, cells, projected_ + i * width,
               is_masked_query(rows[i]) ? mask_everything_ : mask_nothing_,
               image_attention_ + (i * sizes_.heads + head) * cells, attended_ + i * width);
      }
    }
  });
}

}  // namespace ratchet::cpu
