#pragma once

#include <array>
#include <span>
#include <vector>

#include "cpu/context.h"
#include "cpu/embedding.h"
#include "cpu/packed_matrix.h"
#include "model/model_file.h"
#include "runtime/backend.h"

namespace ratchet::cpu {

// The transformer decoder's weights.
struct Decoder {
  struct Layer {
    PackedMatrix self_query_key_value;
    PackedMatrix self_output;
    ScaleShift self_norm;
    PackedMatrix cross_query;
    PackedMatrix cross_key_value;
    PackedMatrix cross_output;
    ScaleShift cross_norm;
    PackedMatrix ffn_up;
    PackedMatrix ffn_down;
    ScaleShift ffn_norm;
  };

  Decoder(const ModelFile& file, Precision precision, Arena& arena);

  Embedding embedding;
  std::vector<Layer> layers;
  PackedMatrix output;
};

// One session's caches and activations, and the passes that use them.
class DecoderState {
 public:
  DecoderState(const Context& context, const Decoder& decoder, const Config& config);

  // Starts a report in `slot`, about the image network's output [cells, width].
  void start(int slot, const float* memory);

  std::span<const Prediction> forward(std::span<const Row> rows);

 private:
  // One attention's keys and values in one slot, each as [heads, capacity, head width].
  struct Cache {
    float* keys;
    float* values;
    ptrdiff_t capacity;
  };

  struct Slot {
    std::vector<Cache> text;  // one for each layer
    std::vector<Cache> image;
    float* pad_mask = nullptr;  // for each position
  };

  void allocate(Slot& slot);
  void store(const Cache& cache, int head, int position, const float* key_value) const;
  void multiply(const PackedMatrix& matrix, const float* input, int rows, float* output,
                float negative_slope = kNoActivation);
  void attend(const Cache& cache, int head, int positions, const float* query, const float* mask,
              float* weights, float* output) const;
  void attend_to_text(size_t layer, std::span<const Row> rows);
  void attend_to_image(size_t layer, std::span<const Row> rows);
  void add_to_residual(const PackedMatrix& matrix, const float* input, int rows,
                       const ScaleShift& norm);
  bool is_masked_query(const Row& row) const;

  const Context& context_;
  const Decoder& decoder_;
  const Config& config_;
  const DecoderConfig& sizes_;
  Arena arena_{Arena::Pages::kSmall};
  std::array<Slot, kMaxSlots> slots_;
  std::array<Prediction, kMaxRows> predictions_{};

  // Each holds one row for each token of a pass, or for each cell of an image.
  float* residual_;
  float* update_;
  float* projected_;  // queries, keys and values, or the feed-forward's hidden values
  float* attended_;
  float* logits_;
  float* image_attention_;
  int16_t* quantized_;
  float* quantized_scales_;

  float* text_attention_;  // [heads, positions]
  float* mask_nothing_;
  float* mask_everything_;
};

}  // namespace ratchet::cpu
