#include "cpu/decoder_state.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace ratchet::cpu {
namespace {

// Fewer rows than this are done sooner than another thread would hear of them.
constexpr int kRowsWorthSharing = 4;

}  // namespace

DecoderState::DecoderState(const Context& context, const Decoder& decoder, const Config& config)
    : context_(context),
      decoder_(decoder),
      config_(config),
      sizes_(config.decoder),
      head_width_(decoder.folded ? sizes_.width : sizes_.head_width),
      all_heads_(sizes_.heads * head_width_),
      score_scale_(1 / std::sqrt(static_cast<float>(sizes_.head_width))),
      longest_(std::max({sizes_.positions, config.memory_cells(), config.memory_tags()})) {
  static_assert(kLongestPass >= kMaxRows);
  const auto pass_rows = [&](size_t width) { return arena_.allocate<float>(kLongestPass * width); };
  residual_ = pass_rows(sizes_.width);
  update_ = pass_rows(sizes_.width);
  attended_ = pass_rows(all_heads_);
  logits_ = pass_rows(sizes_.vocabulary_size);
  records_ = pass_rows(config.attention_size());

  const size_t most_rows = std::max({kLongestPass, config.cells(), config.memory_tags()});
  const size_t widest = std::max<ptrdiff_t>({sizes_.width, 3 * all_heads_, sizes_.ffn_width});
  projected_ = arena_.allocate<float>(most_rows * widest);
  quantized_ = arena_.allocate<int16_t>(most_rows * (widest + context.kernels.int8_group));
  bytes_ = arena_.allocate<int8_t>(size_t{kLongestPass} * (sizes_.width + kInt4Group));
  quantized_scales_ = arena_.allocate<float>(most_rows);

  unrecorded_attention_ = arena_.allocate<float>(sizes_.heads * longest_);
  mask_nothing_ = arena_.allocate<float>(longest_);
  mask_everything_ = arena_.allocate<float>(longest_);
  std::fill_n(mask_everything_, longest_, kMaskedScore);
  for (std::vector<int>& panels : leaders_) panels.reserve(decoder.output.panels());
  allocated(0);
}

DecoderState::Slot& DecoderState::allocated(int slot) {
  if (!slots_[slot].layers.empty()) return slots_[slot];
  const auto new_cache = [&](int capacity, bool shared) {
    return KeyValueCache(context_.kernels,
                         {.heads = sizes_.heads,
                          .capacity = capacity,
                          .width = static_cast<int>(head_width_),
                          .shared = shared,
                          .narrow = decoder_.output.precision() == Precision::kInt8},
                         arena_);
  };
  Slot fresh;
  for (const Decoder::Layer& layer : decoder_.layers) {
    const bool reads_views = std::ssize(fresh.layers) < sizes_.layers;
    fresh.layers.push_back(
        {.text = new_cache(sizes_.positions, decoder_.folded),
         .cross = new_cache(reads_views ? config_.memory_cells() : sizes_.positions, false),
         .tags = layer.tags ? std::optional(new_cache(config_.memory_tags(), false)) : std::nullopt,
         .image_offsets = arena_.allocate<float>(config_.image_attention_size())});
  }
  fresh.pad_mask = arena_.allocate<float>(sizes_.positions);
  fresh.section_starts = arena_.allocate<int>(sizes_.positions);
  fresh.bias = RoughBias(sizes_.positions, sizes_.width, arena_);
  return slots_[slot] = std::move(fresh);
}

template <typename Job>
void DecoderState::for_each_row(int rows, const Job& job) const {
  const auto run = [&](Slice slice) {
    const Range mine = slice.of(rows);
    for (ptrdiff_t row = mine.begin; row < mine.end; ++row) job(row);
  };
  rows < kRowsWorthSharing ? run({0, 1}) : context_.pool.run(run);
}

// Threads split the heads, and each takes its rows in order.
template <typename Job>
void DecoderState::for_each_head(ptrdiff_t rows, const Job& job) const {
  context_.pool.run([&](Slice slice) {
    const Range mine = slice.of(sizes_.heads);
    for (ptrdiff_t row = 0; row < rows; ++row) {
      for (int head = mine.begin; head < mine.end; ++head) job(row, head);
    }
  });
}

void DecoderState::add_view(int slot, int view, const float* memory) {
  const int cells = config_.cells();
  const int first = view * cells;
  allocated(slot).cells = first + cells;
  slots_[slot].bias.start_report();
  for (int layer = 0; layer < sizes_.layers; ++layer) {
    const LayerCaches& caches = slots_[slot].layers[layer];
    const PackedMatrix& projection = decoder_.layers[layer].cross.memory;
    multiply(projection, memory, cells, projected_, projection);
    for_each_head(cells, [&](ptrdiff_t cell, int head) {
      const float* projected = projected_ + cell * projection.outputs();
      store(caches.cross, head, first + cell, projected);
      if (!decoder_.folded) return;
      caches.image_offsets[ptrdiff_t{head} * config_.memory_cells() + first + cell] =
          projected[2 * all_heads_ + head] * score_scale_;
    });
  }
}

void DecoderState::add_tags(int slot, const float* memory) {
  for (int layer = 0; layer < sizes_.layers; ++layer) {
    const auto& attention = decoder_.layers[layer].tags;
    const auto& cache = slots_[slot].layers[layer].tags;
    if (!attention || !cache) continue;
    multiply(attention->memory, memory, config_.memory_tags(), projected_, attention->memory);
    for_each_head(config_.memory_tags(), [&](ptrdiff_t tag, int head) {
      store(*cache, head, tag, projected_ + tag * attention->memory.outputs());
    });
  }
}

// Returns the position at which the row's section starts.
int DecoderState::note_input(const Row& row) {
  const Slot& slot = slots_[row.slot];
  slot.pad_mask[row.position] = row.token == config_.tokens.pad ? kMaskedScore : 0;
  int start = row.position > 0 ? slot.section_starts[row.position - 1] : 0;
  if (start == 0 && sizes_.impression_layers > 0 && row.token == config_.tokens.impression) {
    start = row.position;
  }
  return slot.section_starts[row.position] = start;
}

void DecoderState::run_layers(const Section& section) {
  const int count = section.count();
  for (int index = section.layers.begin; count > 0 && index < section.layers.end; ++index) {
    const Decoder::Layer& layer = section.weights[index];
    multiply(layer.self_input, section.residual, count, projected_, layer.self_output);
    attend_to_text(index, section);
    multiply(layer.self_output, attended_, count, update_,
             decoder_.folded ? layer.ffn_up : layer.cross.query);
    add_update(section, layer.self_norm);

    attend_across(layer.cross, section, layer.tags ? layer.tags->query : layer.ffn_up,
                  [&](ptrdiff_t row, int head) { return cross_source(index, section, row, head); });
    if (layer.tags) {
      attend_across(*layer.tags, section, layer.ffn_up, [&](ptrdiff_t row, int head) {
        const int tags = config_.memory_tags();
        return Source{*slots_[section.rows[row].slot].layers[index].tags, tags, mask_nothing_,
                      std::span(unrecorded_attention_ + head * longest_, tags)};
      });
    }

    multiply(layer.ffn_up, section.residual, count, projected_, layer.ffn_down,
             sizes_.ffn_negative_slope);
    multiply(layer.ffn_down, projected_, count, update_,
             section.weights[(index + 1) % section.weights.size()].self_input);
    add_update(section, layer.ffn_norm);
  }
}

void DecoderState::correct_or_compare(const Section& section, bool rough) {
  for (ptrdiff_t i = 0; i < section.count(); ++i) {
    const Row& row = section.rows[i];
    RoughBias& bias = slots_[row.slot].bias;
    float* state = section.residual + i * sizes_.width;
    if (rough) {
      bias.correct(row.position, state);
    } else if (i + 1 < section.count() && section.rows[i + 1].slot == row.slot) {
      bias.compare(row.position, state);
    } else {
      bias.update();
    }
  }
}

// As the keys and values that the impression layers attend to.
void DecoderState::keep_findings(const Section& findings) {
  if (findings.rows.empty()) return;
  for (size_t layer = sizes_.layers; layer < decoder_.layers.size(); ++layer) {
    const PackedMatrix& projection = decoder_.layers[layer].cross.memory;
    multiply(projection, findings.residual, findings.count(), projected_, decoder_.output);
    for_each_head(findings.count(), [&](ptrdiff_t i, int head) {
      const Row& row = findings.rows[i];
      store(slots_[row.slot].layers[layer].cross, head, row.position,
            projected_ + i * projection.outputs());
    });
  }
}

std::span<const Prediction> DecoderState::forward(std::span<const Row> rows, Exact exact) {
  const int count = static_cast<int>(rows.size());
  const size_t attention = config_.attention_size();

  // Rows of the findings go first, since those of an impression may attend to them.
  std::array<bool, kLongestPass> in_findings{};
  for (int i = 0; i < count; ++i) in_findings[i] = note_input(rows[i]) == 0;
  const auto split = std::ranges::count(in_findings, true);
  std::array<Row, kLongestPass> sorted{};
  std::array<ptrdiff_t, kLongestPass> place{};
  for (ptrdiff_t i = 0, early = 0, late = split; i < count; ++i) {
    place[i] = in_findings[i] ? early++ : late++;
    sorted[place[i]] = rows[i];
    decoder_.embedding.embed(rows[i].token, rows[i].position, residual_ + place[i] * sizes_.width);
  }

  const bool rough = exact == Exact::kNone && rough_rows() > 0;
  const auto& weights = rough ? decoder_.rough_layers : decoder_.layers;
  const Section findings{
      std::span(sorted).first(split), weights, {0, sizes_.layers}, residual_, records_};
  run_layers(findings);
  correct_or_compare(findings, rough);
  keep_findings(findings);
  run_layers({std::span(sorted).subspan(split, count - split),
              weights,
              {sizes_.layers, sizes_.layers + sizes_.impression_layers},
              residual_ + split * sizes_.width,
              records_ + split * attention});

  const bool is_int8 = rough || decoder_.output.precision() == Precision::kInt8;
  if (exact != Exact::kAll && is_int8 && decoder_.shortlist) {
    score_leaders(*decoder_.shortlist, count, weights[0].self_input);
  } else {
    multiply(decoder_.output, residual_, count, logits_, decoder_.layers[0].self_input);
  }
  const size_t vocabulary = sizes_.vocabulary_size;
  for_each_row(count, [&](ptrdiff_t i) {
    const float* logits = logits_ + place[i] * vocabulary;
    predictions_[i] = {.logits = {logits, vocabulary},
                       .summary = context_.kernels.summarize(logits, sizes_.vocabulary_size),
                       .attention = {records_ + place[i] * attention, attention}};
  });
  return std::span(predictions_).first(rows.size());
}

void DecoderState::score_leaders(const Shortlist& shortlist, int rows, const PackedMatrix& next) {
  const PackedMatrix& exact = decoder_.output;
  std::array<Shortlist::Rounding, kLongestPass> roundings{};
  for_each_row(rows, [&](ptrdiff_t row) {
    roundings[row] = shortlist.quantize(residual_ + row * sizes_.width,
                                        bytes_ + row * shortlist.depth(), quantized_scales_[row]);
  });
  context_.pool.run([&](Slice slice) {
    shortlist.multiply(bytes_, quantized_scales_, rows, logits_, slice.of(exact.panels()),
                       next.panel(slice.of(next.panels()).begin));
  });

  const auto input_of = [&](ptrdiff_t row) {
    return InputRows{residual_ + row * sizes_.width, 0, 1, quantized_ + row * exact.depth(),
                     quantized_scales_ + row};
  };
  const auto logits_of = [&](ptrdiff_t row) { return logits_ + row * sizes_.vocabulary_size; };
  for_each_row(rows, [&](ptrdiff_t row) {
    if (exact.precision() == Precision::kInt8) {
      quantized_scales_[row] =
          exact.quantize(residual_ + row * sizes_.width, quantized_ + row * exact.depth());
    }
    shortlist.find_leaders(roundings[row], exact, input_of(row), config_.tokens.end, logits_of(row),
                           leaders_[row]);
  });
  context_.pool.run([&](Slice slice) {
    for (int row = 0; row < rows; ++row) {
      const std::vector<int>& panels = leaders_[row];
      const Range mine = slice.of(static_cast<int>(panels.size()));
      for (int i = mine.begin; i < mine.end; ++i) {
        exact.multiply(input_of(row), {logits_of(row), 0}, {panels[i], panels[i] + 1},
                       exact.panel(panels[std::min(i + 1, mine.end - 1)]));
      }
    }
  });
}

void DecoderState::copy_slot(int from, int to, Range positions) {
  const Slot& source = slots_[from];
  Slot& target = allocated(to);
  target.cells = source.cells;
  std::copy_n(source.pad_mask + positions.begin, positions.size(),
              target.pad_mask + positions.begin);
  std::copy_n(source.section_starts + positions.begin, positions.size(),
              target.section_starts + positions.begin);
  for (int layer = 0; layer < std::ssize(source.layers); ++layer) {
    const LayerCaches& old = source.layers[layer];
    const LayerCaches& fresh = target.layers[layer];
    fresh.text.copy_from(old.text, positions);
    if (layer >= sizes_.layers) {
      fresh.cross.copy_from(old.cross, positions);
    } else if (positions.begin == 0) {
      fresh.cross.copy_from(old.cross, {0, source.cells});
      std::copy_n(old.image_offsets, config_.image_attention_size(), fresh.image_offsets);
      if (fresh.tags && old.tags) fresh.tags->copy_from(*old.tags, {0, config_.memory_tags()});
    }
  }
}

// `key_value` holds all heads' keys, and then all heads' values.
void DecoderState::store(const KeyValueCache& cache, int head, ptrdiff_t position,
                         const float* key_value) const {
  const float* key = key_value + head * head_width_;
  cache.store(head, position, key, key + all_heads_);
}

void DecoderState::multiply(const PackedMatrix& matrix, const float* input, int rows, float* output,
                            const PackedMatrix& next, float negative_slope) {
  if (matrix.precision() == Precision::kInt8) {
    for_each_row(rows, [&](ptrdiff_t row) {
      quantized_scales_[row] =
          matrix.quantize(input + row * matrix.inputs(), quantized_ + row * matrix.depth());
    });
  }
  const InputRows in{input, matrix.inputs(), rows, quantized_, quantized_scales_};
  const OutputRows out{output, matrix.outputs(), negative_slope};
  context_.pool.run([&](Slice slice) {
    matrix.multiply(in, out, slice.of(matrix.panels()), next.panel(slice.of(next.panels()).begin));
  });
}

void DecoderState::add_update(const Section& section, const ScaleShift& norm) {
  for_each_row(section.count(), [&](ptrdiff_t row) {
    context_.kernels.add_and_normalize(section.residual + row * sizes_.width,
                                       update_ + row * sizes_.width, norm.scale.data(),
                                       norm.shift.data(), sizes_.width, sizes_.layer_norm_epsilon);
  });
}

bool DecoderState::is_masked_query(const Row& row) const {
  return sizes_.mask_pad_queries && row.token == config_.tokens.pad;
}

// A thread reads only keys that were stored before it began, or by itself.
void DecoderState::attend_to_text(size_t layer, const Section& section) {
  const std::span<const Row> rows = section.rows;
  const ptrdiff_t stride = decoder_.layers[layer].self_input.outputs();
  for (ptrdiff_t i = 0; decoder_.folded && i < std::ssize(rows); ++i) {
    const float* input = section.residual + i * sizes_.width;
    slots_[rows[i].slot].layers[layer].text.store(0, rows[i].position, input, input);
  }
  for_each_head(std::ssize(rows), [&](ptrdiff_t i, int head) {
    const Row& row = rows[i];
    const Slot& slot = slots_[row.slot];
    const KeyValueCache& cache = slot.layers[layer].text;
    const float* queries = projected_ + i * stride;
    if (!decoder_.folded) store(cache, head, row.position, queries + all_heads_);
    const int first = slot.section_starts[row.position];
    cache.attend(head,
                 {.vector = queries + head * head_width_,
                  .mask = is_masked_query(row) ? mask_everything_ : slot.pad_mask + first,
                  .positions = row.position + 1 - first,
                  .score_scale = score_scale_,
                  .weights = unrecorded_attention_ + head * longest_,
                  .output = attended_ + i * all_heads_ + head * head_width_},
                 first);
  });
}

template <typename SourceOf>
void DecoderState::attend_across(const Decoder::CrossAttention& attention, const Section& section,
                                 const PackedMatrix& next, const SourceOf& source_of) {
  const int count = section.count();
  if (!decoder_.folded)
    multiply(attention.query, section.residual, count, projected_, attention.output);
  for_each_head(count, [&](ptrdiff_t i, int head) {
    const Source source = source_of(i, head);
    const ptrdiff_t at = i * all_heads_ + head * head_width_;
    source.cache.attend(
        head, {.vector = decoder_.folded ? section.residual + i * sizes_.width : projected_ + at,
               .mask = is_masked_query(section.rows[i]) ? mask_everything_ : source.offsets,
               .positions = source.length,
               .score_scale = score_scale_,
               .weights = source.weights.data(),
               .output = attended_ + at});
    std::ranges::fill(source.weights.subspan(source.length), 0.0F);
  });
  decoder_.folded ? sum_heads(count) : multiply(attention.output, attended_, count, update_, next);
  add_update(section, attention.norm);
}

// Each layer overwrites its part of the attention record, which leaves the last one's.
DecoderState::Source DecoderState::cross_source(int layer, const Section& section, ptrdiff_t row,
                                                ptrdiff_t head) const {
  const Slot& slot = slots_[section.rows[row].slot];
  const LayerCaches& caches = slot.layers[layer];
  float* record = section.records + row * config_.attention_size();
  if (layer >= sizes_.layers) {
    record += config_.image_attention_size() + head * sizes_.positions;
    return {caches.cross, slot.section_starts[section.rows[row].position], mask_nothing_,
            std::span(record, sizes_.positions)};
  }
  const int capacity = config_.memory_cells();
  return {caches.cross, slot.cells, caches.image_offsets + head * capacity,
          std::span(record + head * capacity, capacity)};
}

void DecoderState::sum_heads(int rows) {
  for_each_row(rows, [&](ptrdiff_t row) {
    float* sum = update_ + row * head_width_;
    std::fill_n(sum, head_width_, 0.0F);
    for (int head = 0; head < sizes_.heads; ++head) {
      const float* of_head = attended_ + row * all_heads_ + head * head_width_;
      std::transform(sum, sum + head_width_, of_head, sum, std::plus());
    }
  });
}

}  // namespace ratchet::cpu
