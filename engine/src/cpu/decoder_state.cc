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
      tokens_(config.tokens),
      sizes_(config.decoder),
      head_width_(decoder.head_width),
      all_heads_(sizes_.heads * head_width_),
      score_scale_(1 / std::sqrt(static_cast<float>(sizes_.head_width))),
      longest_(sizes_.positions) {
  static_assert(kLongestPass >= kMaxRows);
  const auto pass_rows = [&](size_t width) { return arena_.allocate<float>(kLongestPass * width); };
  residual_ = pass_rows(sizes_.width);
  update_ = pass_rows(sizes_.width);
  attended_ = pass_rows(all_heads_);
  logits_ = pass_rows(sizes_.vocabulary_size);
  records_ = pass_rows(sizes_.largest_attention_size());

  size_t most_rows = kLongestPass;
  for (const MemoryConfig& memory : sizes_.memories) {
    most_rows = std::max<size_t>(most_rows, memory.part_rows);
    longest_ = std::max<ptrdiff_t>(longest_, memory.rows());
  }
  const size_t widest = std::max<ptrdiff_t>({sizes_.width, 3 * all_heads_, sizes_.ffn_width});
  projected_ = arena_.allocate<float>(most_rows * widest);
  quantized_ = arena_.allocate<int16_t>(most_rows * (widest + context.kernels.int8_group));
  bytes_ = arena_.allocate<int8_t>(size_t{kLongestPass} * (sizes_.width + kInt4Group));
  quantized_scales_ = arena_.allocate<float>(most_rows);

  unrecorded_attention_ = arena_.allocate<float>(sizes_.heads * longest_);
  mask_everything_ = arena_.allocate<float>(longest_);
  std::fill_n(mask_everything_, longest_, kMaskedScore);
  for (std::vector<int>& panels : leaders_) panels.reserve(decoder.output.panels());
  allocated(0);
}

Slot& DecoderState::allocated(int slot) {
  if (slots_[slot].caches.empty()) slots_[slot] = Slot(context_.kernels, decoder_, sizes_, arena_);
  return slots_[slot];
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

// `place_of(i)` is the Row whose slot and position get row `i` of `rows`.
template <typename PlaceOf>
void DecoderState::project_memory(int memory, const float* rows, int count,
                                  const PlaceOf& place_of) {
  for (size_t index = 0; index < sizes_.sublayers.size(); ++index) {
    if (sizes_.sublayers[index].memory != memory) continue;
    const PackedMatrix& projection = decoder_.exact[index].keys_values;
    multiply(projection, rows, count, projected_, projection);
    for_each_head(count, [&](ptrdiff_t i, int head) {
      const Row place = place_of(i);
      const Slot::Cache& cache = slots_[place.slot].caches[index];
      const float* projected = projected_ + i * projection.outputs();
      store_head(cache.keys_values, head, place.position, projected);
      if (!decoder_.folded) return;
      cache.offsets[ptrdiff_t{head} * cache.length + place.position] =
          projected[2 * all_heads_ + head] * score_scale_;
    });
  }
}

void DecoderState::store(int memory, int slot, int part, const float* rows) {
  const int count = sizes_.memories[memory].part_rows;
  const int first = part * count;
  allocated(slot).stored_rows[memory] = first + count;
  for (RoughBias& bias : slots_[slot].biases) bias.start_report();
  project_memory(memory, rows, count,
                 [&](ptrdiff_t i) { return Row{slot, first + static_cast<int>(i), kNoToken}; });
}

void DecoderState::copy_slot(int from, int to, Range positions) {
  allocated(to).copy_from(slots_[from], positions, sizes_);
}

std::span<const Prediction> DecoderState::forward(int index, std::span<const Row> rows,
                                                  Exact exact) {
  const Stack& stack = sizes_.stacks[index];
  const int count = static_cast<int>(rows.size());
  for (ptrdiff_t i = 0; i < count; ++i) {
    const Row& row = rows[i];
    slots_[row.slot].pad_mask[row.position] = row.token == tokens_.pad ? kMaskedScore : 0;
    decoder_.embedding.embed(row.token, row.position, residual_ + i * sizes_.width);
  }

  const bool rough = exact == Exact::kNone && rough_rows() > 0;
  const auto& weights = rough ? decoder_.rough : decoder_.exact;
  for (int sublayer = stack.sublayers.begin; sublayer < stack.sublayers.end; ++sublayer) {
    run_sublayer(weights, sublayer, rows, sublayer == stack.recorded);
  }
  if (sizes_.final_norm) {
    std::fill_n(update_, count * sizes_.width, 0.0F);
    normalize(residual_, update_, decoder_.final_norm, count);
  }
  correct_or_compare(index, rows, rough);
  if (const int memory = sizes_.memory_made_by(index); memory != kNoMemory) {
    project_memory(memory, residual_, count, [&](ptrdiff_t i) { return rows[i]; });
  }

  const PackedMatrix& first_matrix = weights[stack.sublayers.begin].input;
  const bool is_int8 = rough || decoder_.output.precision() == Precision::kInt8;
  if (exact != Exact::kAll && is_int8 && decoder_.shortlist) {
    score_leaders(*decoder_.shortlist, count, first_matrix);
  } else {
    multiply(decoder_.output, residual_, count, logits_, first_matrix);
  }
  const size_t vocabulary = sizes_.vocabulary_size;
  const size_t attention = sizes_.attention_size(stack);
  for_each_row(count, [&](ptrdiff_t i) {
    const float* logits = logits_ + i * vocabulary;
    predictions_[i] = {.logits = {logits, vocabulary},
                       .summary = context_.kernels.summarize(logits, sizes_.vocabulary_size),
                       .attention = {records_ + i * attention, attention}};
  });
  return std::span(predictions_).first(rows.size());
}

void DecoderState::run_sublayer(std::span<const PackedSublayer> weights, int index,
                                std::span<const Row> rows, bool recorded) {
  const int count = static_cast<int>(rows.size());
  const PackedSublayer& own = weights[index];
  const PackedMatrix& next = weights[own.read_next].input;
  const SublayerKind kind = sizes_.sublayers[index].kind;
  const ptrdiff_t values = ptrdiff_t{count} * sizes_.width;
  const float* input = residual_;
  if (sizes_.norm_first) {  // the update is not made until the input has been read
    std::fill_n(update_, values, 0.0F);
    normalize(update_, residual_, own.norm, count);
    input = update_;
  }
  if (kind == SublayerKind::kFeedForward) {
    multiply(own.input, input, count, projected_, own.output, sizes_.activation);
    if (sizes_.gelu) {
      for_each_row(count, [&](ptrdiff_t row) {
        context_.kernels.gelu(projected_ + row * sizes_.ffn_width, sizes_.ffn_width);
      });
    }
    multiply(own.output, projected_, count, update_, next);
  } else if (own.reads_no_matrix()) {
    attend_to_memory(index, rows, recorded);
    sum_heads(count);
  } else {
    multiply(own.input, input, count, projected_, own.output);
    kind == SublayerKind::kSelfAttention ? attend_to_text(index, rows)
                                         : attend_to_memory(index, rows, recorded);
    multiply(own.output, attended_, count, update_, next);
  }
  if (sizes_.norm_first) {
    std::transform(residual_, residual_ + values, update_, residual_, std::plus());
  } else {
    normalize(residual_, update_, own.norm, count);
  }
}

// Adds `updates` to `sums` first.
void DecoderState::normalize(float* sums, const float* updates, const ScaleShift& norm,
                             int rows) const {
  for_each_row(rows, [&](ptrdiff_t row) {
    context_.kernels.add_and_normalize(sums + row * sizes_.width, updates + row * sizes_.width,
                                       norm.scale.data(), norm.shift.data(), sizes_.width,
                                       sizes_.layer_norm_epsilon);
  });
}

// A thread reads only keys that were stored before it began, or by itself.
void DecoderState::attend_to_text(int sublayer, std::span<const Row> rows) {
  const ptrdiff_t stride = decoder_.exact[sublayer].input.outputs();
  for (ptrdiff_t i = 0; decoder_.folded && i < std::ssize(rows); ++i) {
    const float* input = residual_ + i * sizes_.width;
    slots_[rows[i].slot].caches[sublayer].keys_values.store(0, rows[i].position, input, input);
  }
  for_each_head(std::ssize(rows), [&](ptrdiff_t i, int head) {
    const Row& row = rows[i];
    const Slot& slot = slots_[row.slot];
    const KeyValueCache& cache = slot.caches[sublayer].keys_values;
    const float* queries = projected_ + i * stride;
    if (!decoder_.folded) store_head(cache, head, row.position, queries + all_heads_);
    cache.attend(head,
                 {.vector = queries + head * head_width_,
                  .mask = is_masked_query(row) ? mask_everything_ : slot.pad_mask + row.start,
                  .positions = row.position + 1 - row.start,
                  .score_scale = score_scale_,
                  .weights = unrecorded_attention_ + head * longest_,
                  .output = attended_ + i * all_heads_ + head * head_width_},
                 row.start);
  });
}

void DecoderState::attend_to_memory(int sublayer, std::span<const Row> rows, bool recorded) {
  const int memory = sizes_.sublayers[sublayer].memory;
  const bool grows = sizes_.memories[memory].origin == Origin::kStack;
  for_each_head(std::ssize(rows), [&](ptrdiff_t i, int head) {
    const Row& row = rows[i];
    const Slot& slot = slots_[row.slot];
    const auto& [cache, offsets, capacity] = slot.caches[sublayer];
    const int length = grows ? row.start : slot.stored_rows[memory];
    const ptrdiff_t at = i * all_heads_ + head * head_width_;
    float* weights = recorded ? records_ + (i * sizes_.heads + head) * capacity
                              : unrecorded_attention_ + head * longest_;
    cache.attend(head, {.vector = decoder_.folded ? residual_ + i * sizes_.width : projected_ + at,
                        .mask = is_masked_query(row) ? mask_everything_
                                                     : offsets + ptrdiff_t{head} * capacity,
                        .positions = length,
                        .score_scale = score_scale_,
                        .weights = weights,
                        .output = attended_ + at});
    if (recorded) std::fill(weights + length, weights + capacity, 0.0F);
  });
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

void DecoderState::correct_or_compare(int stack, std::span<const Row> rows, bool rough) {
  for (ptrdiff_t i = 0; i < std::ssize(rows); ++i) {
    const Row& row = rows[i];
    RoughBias& bias = slots_[row.slot].biases[stack];
    float* state = residual_ + i * sizes_.width;
    if (rough) {
      bias.correct(row.position, state);
    } else if (i + 1 < std::ssize(rows) && rows[i + 1].slot == row.slot) {
      bias.compare(row.position, state);
    } else {
      bias.update();
    }
  }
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
    shortlist.find_leaders(roundings[row], exact, input_of(row), tokens_.end, logits_of(row),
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

// `key_value` holds all heads' keys, and then all heads' values.
void DecoderState::store_head(const KeyValueCache& cache, int head, ptrdiff_t position,
                              const float* key_value) const {
  const float* key = key_value + head * head_width_;
  cache.store(head, position, key, key + all_heads_);
}

void DecoderState::multiply(const PackedMatrix& matrix, const float* input, int rows, float* output,
                            const PackedMatrix& next, Activation activation) {
  if (matrix.precision() == Precision::kInt8) {
    for_each_row(rows, [&](ptrdiff_t row) {
      quantized_scales_[row] =
          matrix.quantize(input + row * matrix.inputs(), quantized_ + row * matrix.depth());
    });
  }
  const InputRows in{input, matrix.inputs(), rows, quantized_, quantized_scales_};
  const OutputRows out{output, matrix.outputs(), activation};
  context_.pool.run([&](Slice slice) {
    matrix.multiply(in, out, slice.of(matrix.panels()), next.panel(slice.of(next.panels()).begin));
  });
}

}  // namespace ratchet::cpu
