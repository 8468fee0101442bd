#pragma once

#include <array>
#include <span>
#include <vector>

#include "cpu/decoder.h"
#include "cpu/key_value_cache.h"
#include "runtime/backend.h"

namespace ratchet::cpu {

// One session's caches and activations, and the passes that use them.
class DecoderState {
 public:
  DecoderState(const Context& context, const Decoder& decoder, const Config& config);

  // As Session::encode, from the image network's output [cells, width].
  void add_view(int slot, int view, const float* memory);

  // As Session's.
  std::span<const Prediction> forward(std::span<const Row> rows, Exact exact);
  void copy_slot(int from, int to, Range positions);

 private:
  struct LayerCaches {
    KeyValueCache text;
    KeyValueCache image;
    float* image_offsets;  // [heads, views, cells], added to the scores; zero unless folded
  };

  struct Slot {
    std::vector<LayerCaches> layers;
    float* pad_mask = nullptr;  // for each position
    int cells = 0;              // of the views that its study has
  };

  Slot& allocated(int slot);
  void store(const KeyValueCache& cache, int head, ptrdiff_t position,
             const float* key_value) const;

  template <typename Job>
  void for_each_row(int rows, const Job& job) const;
  template <typename Job>
  void for_each_head(ptrdiff_t rows, const Job& job) const;

  // Threads end by fetching the start of their share of `next`.
  void multiply(const PackedMatrix& matrix, const float* input, int rows, float* output,
                const PackedMatrix& next, float negative_slope = kNoActivation);
  void add_update(int rows, const ScaleShift& norm);
  void attend_to_text(size_t layer, std::span<const Row> rows);
  void attend_to_image(size_t layer, std::span<const Row> rows);
  void sum_heads(int rows);
  void score_leaders(const Shortlist& shortlist, int rows);
  bool is_masked_query(const Row& row) const;

  const Context& context_;
  const Decoder& decoder_;
  const Config& config_;
  const DecoderConfig& sizes_;
  const ptrdiff_t head_width_;  // the model's own width where folded
  const ptrdiff_t all_heads_;
  const float score_scale_;
  Arena arena_{Arena::Pages::kSmall};
  std::array<Slot, kMaxSlots> slots_;
  std::array<Prediction, kMaxRows> predictions_{};
  std::array<std::vector<int>, kMaxRows> leaders_;  // panels of the output layer

  // Each holds one row for each token of a pass, or for each cell of an image.
  float* residual_;
  float* update_;
  float* projected_;  // queries, keys and values, or the feed-forward's hidden values
  float* attended_;
  float* logits_;
  float* image_attention_;
  int16_t* quantized_;
  int8_t* bytes_;
  float* quantized_scales_;

  float* text_attention_;  // [heads, positions]
  float* mask_everything_;
};

}  // namespace ratchet::cpu
