#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "cpu/decoder.h"
#include "cpu/slot.h"

namespace ratchet::cpu {

// One session's caches and activations, and the passes that use them.
class DecoderState {
 public:
  DecoderState(const Context& context, const Decoder& decoder, const Config& config);

  // As Session's. `rows` are those of one part.
  void store(int memory, int slot, int part, const float* rows);
  std::span<const Prediction> forward(int index, std::span<const Row> rows, Exact exact);
  void copy_slot(int from, int to, Range positions);
  int rough_rows() const { return decoder_.rough.empty() ? 0 : kLongestPass; }

 private:
  // By this many rows, the time to read the exact weights no longer shows beside the arithmetic.
  static constexpr int kLongestPass = 48;

  Slot& allocated(int slot);

  template <typename Job>
  void for_each_row(int rows, const Job& job) const;
  template <typename Job>
  void for_each_head(ptrdiff_t rows, const Job& job) const;
  template <typename PlaceOf>
  void project_memory(int memory, const float* rows, int count, const PlaceOf& place_of);

  void run_sublayer(std::span<const PackedSublayer> weights, int index, std::span<const Row> rows,
                    bool recorded);
  void normalize(float* sums, const float* updates, const ScaleShift& norm, int rows) const;
  void attend_to_text(int sublayer, std::span<const Row> rows);
  void attend_to_memory(int sublayer, std::span<const Row> rows, bool recorded);
  void sum_heads(int rows);
  void correct_or_compare(int stack, std::span<const Row> rows, bool rough);
  void score_leaders(const Shortlist& shortlist, int rows, const PackedMatrix& next);
  void store_head(const KeyValueCache& cache, int head, ptrdiff_t position,
                  const float* key_value) const;
  // Threads end by fetching the start of their share of `next`.
  void multiply(const PackedMatrix& matrix, const float* input, int rows, float* output,
                const PackedMatrix& next, Activation activation = kNoActivation);

  bool is_masked_query(const Row& row) const {
    return sizes_.mask_pad_queries && row.token == tokens_.pad;
  }

  const Context& context_;
  const Decoder& decoder_;
  const SpecialTokens& tokens_;
  const DecoderConfig& sizes_;
  const ptrdiff_t head_width_;
  const ptrdiff_t all_heads_;
  const float score_scale_;
  ptrdiff_t longest_;  // of anything that is attended to
  Arena arena_{Arena::Pages::kSmall};
  std::array<Slot, kMaxSlots> slots_;
  std::array<Prediction, kLongestPass> predictions_{};
  std::array<std::vector<int>, kLongestPass> leaders_;  // panels of the output layer

  // Each holds one row for each token of a pass, or for each row of a memory's part.
  float* residual_;
  float* update_;
  float* projected_;  // queries, keys and values, or the feed-forward's hidden values
  float* attended_;
  float* logits_;
  float* records_;
  int16_t* quantized_;
  int8_t* bytes_;
  float* quantized_scales_;

  float* unrecorded_attention_;  // [heads, longest_]
  float* mask_everything_;
};

}  // namespace ratchet::cpu
