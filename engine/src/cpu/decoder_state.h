#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cpu/decoder.h"
#include "cpu/key_value_cache.h"
#include "cpu/rough_bias.h"
#include "runtime/backend.h"

namespace ratchet::cpu {

// One session's caches and activations, and the passes that use them.
class DecoderState {
 public:
  DecoderState(const Context& context, const Decoder& decoder, const Config& config);

  // As Session::store_view and store_tags.
  void add_view(int slot, int view, const float* memory);
  void add_tags(int slot, const float* memory);

  // As Session's.
  std::span<const Prediction> forward(std::span<const Row> rows, Exact exact);
  void copy_slot(int from, int to, Range positions);
  int rough_rows() const { return decoder_.rough_layers.empty() ? 0 : kLongestPass; }

 private:
  // By this many rows, the time to read the exact weights no longer shows beside the arithmetic.
  static constexpr int kLongestPass = 48;

  struct LayerCaches {
    KeyValueCache text;
    KeyValueCache cross;  // of the views, or in an impression layer, of the findings
    std::optional<KeyValueCache> tags;
    float* image_offsets;  // [heads, views, cells], added to the scores; zero unless folded
  };

  struct Slot {
    std::vector<LayerCaches> layers;
    float* pad_mask = nullptr;      // for each position
    int* section_starts = nullptr;  // for each position: 0, or where its impression began
    int cells = 0;                  // of the views that its study has
    RoughBias bias;
  };

  // The rows of a pass that run the same layers.
  struct Section {
    std::span<const Row> rows;
    std::span<const Decoder::Layer> weights;  // of all layers, exact or rough
    Range layers;
    float* residual;
    float* records;  // of attention

    int count() const { return static_cast<int>(rows.size()); }
  };

  // What one head of one row attends to, beside the text.
  struct Source {
    const KeyValueCache& cache;
    int length;
    const float* offsets;
    std::span<float> weights;  // out, with zeros beyond `length`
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
  void add_update(const Section& section, const ScaleShift& norm);
  int note_input(const Row& row);
  void run_layers(const Section& section);
  void correct_or_compare(const Section& section, bool rough);
  void keep_findings(const Section& findings);
  void attend_to_text(size_t layer, const Section& section);
  template <typename SourceOf>
  void attend_across(const Decoder::CrossAttention& attention, const Section& section,
                     const PackedMatrix& next, const SourceOf& source_of);
  Source cross_source(int layer, const Section& section, ptrdiff_t row, ptrdiff_t head) const;
  void sum_heads(int rows);
  void score_leaders(const Shortlist& shortlist, int rows, const PackedMatrix& next);
  bool is_masked_query(const Row& row) const;

  const Context& context_;
  const Decoder& decoder_;
  const Config& config_;
  const DecoderConfig& sizes_;
  const ptrdiff_t head_width_;  // the model's own width where folded
  const ptrdiff_t all_heads_;
  const float score_scale_;
  const ptrdiff_t longest_;  // of anything that is attended to
  Arena arena_{Arena::Pages::kSmall};
  std::array<Slot, kMaxSlots> slots_;
  std::array<Prediction, kLongestPass> predictions_{};
  std::array<std::vector<int>, kLongestPass> leaders_;  // panels of the output layer

  // Each holds one row for each token of a pass, or for each cell of an image.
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
  float* mask_nothing_;
  float* mask_everything_;
};

}  // namespace ratchet::cpu
