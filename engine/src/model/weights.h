// A model file's tensors, arranged as its config describes them. Everything here is a view that
// lives as long as the file: a back end copies what it keeps.
#pragma once

#include <cstdint>
#include <functional>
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

// A feed-forward has no key or value.
struct SublayerWeights {
  Linear input;  // to the queries, or to the hidden values
  Linear key;
  Linear value;
  Linear output;
  ScaleShift norm;
};

using NetworkWeights = std::vector<ImageStepWeights>;

// Each list is in the order of the config's.
struct Weights {
  std::vector<NetworkWeights> networks;
  std::vector<NetworkWeights> host_networks;
  Linear head;
  Matrix embedding;
  std::span<const float> positions;
  std::vector<SublayerWeights> sublayers;
  ScaleShift final_norm;
  Linear output;
  // Lets go of the file's pages that have been read, so that weights are never resident twice.
  std::function<void()> release_pages;
};

}  // namespace ratchet
