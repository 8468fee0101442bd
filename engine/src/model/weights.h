// A model file's tensors, arranged as its config describes them. Everything here is a view that
// lives as long as the file: a back end copies what it keeps.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/half.h"
#include "model/config.h"
#include "model/container.h"

namespace ratchet {

// Row-major [outputs, inputs], readable in any precision whatever it was saved in.
struct Matrix {
  std::string_view name;
  DataType type;
  int rows;
  int columns;
  const void* values;
  const float* row_scales;  // for kInt8

  void read_row(int row, std::span<float> out) const;

  // Each returns the scale of what it wrote, which is 1 except for int8. `scratch` holds one row.
  float read_row(int row, std::span<float> out, std::span<float> scratch) const;
  // Throws ModelError where a value is beyond fp16's range.
  float read_row(int row, std::span<Half> out, std::span<float> scratch) const;
  float read_row(int row, std::span<int8_t> out, std::span<float> scratch) const;
};

struct Linear {
  Matrix weight;
  std::span<const float> bias;
};

struct ScaleShift {
  std::span<const float> scale;
  std::span<const float> shift;
};

// Each part is set only where the step has it.
struct ImageStepWeights {
  ScaleShift preactivation;
  Matrix depthwise;    // [channels, 9]
  Linear convolution;  // a row's values are ordered [kernel row, kernel column, channel]
};

struct AttentionWeights {
  Linear query;
  Linear key;
  Linear value;
  Linear output;
  ScaleShift norm;
};

struct FeedForwardWeights {
  Linear up;
  Linear down;
  ScaleShift norm;
};

struct DecoderLayerWeights {
  AttentionWeights self;
  AttentionWeights cross;  // to the views, or in an impression layer, to the findings
  std::optional<AttentionWeights> tags;
  FeedForwardWeights ffn;
};

struct HierarchyWeights {
  std::vector<ImageStepWeights> lungs;
  std::span<const float> anchors;  // [anchors, (centre x, centre y, width, height)]
  std::vector<ImageStepWeights> patches;
  struct {
    Linear near, whole, output, patch;
  } abnormality;
  struct {
    AttentionWeights attention;  // without a norm
    Linear output;
    std::span<const float> thresholds;
  } tagger;
  struct {
    Linear projection;
    AttentionWeights cells, views;
    FeedForwardWeights ffn;
  } data_encoder;
  struct {
    Matrix embedding;  // the last row is "normal"
    AttentionWeights attention;
    FeedForwardWeights ffn;
  } tag_encoder;
};

struct Weights {
  std::vector<ImageStepWeights> encoder;  // one for each step
  Matrix embedding;
  std::span<const float> positions;
  std::vector<DecoderLayerWeights> layers;
  std::vector<DecoderLayerWeights> impression_layers;
  Linear output;
  std::optional<HierarchyWeights> hierarchy;
};

// Throws ModelError unless the file holds exactly the tensors that the config needs.
Weights bind_weights(const Container& container, const Config& config);

}  // namespace ratchet
