// What the model has beside its lowered config and weights. docs/model-file.md specifies each.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/weights.h"

namespace ratchet::hierarchical {

// Indices in the lowered config.
inline constexpr int kFeatureNetwork = 0;
inline constexpr int kPatchNetwork = 1;
inline constexpr int kLungNetwork = 0;  // on the host
inline constexpr int kViewMemory = 0;
inline constexpr int kTagMemory = 1;
inline constexpr int kFindingsMemory = 2;

inline constexpr int kPatchesPerSide = 4;
inline constexpr int kPatches = kPatchesPerSide * kPatchesPerSide;
inline constexpr int kAnchorValues = 5;  // a logit, and offsets to the centre, width and height

struct LungFinderParts {
  std::vector<int> outputs;        // buffers that hold kAnchorValues for each anchor in turn
  float margin;                    // of the box, on each side of the crop
  std::span<const float> anchors;  // [anchors, (centre x, centre y, width, height)]
};

struct PatchGrid {
  BufferShape patch;
  int step_down;
  int step_across;
};

struct AbnormalityParts {
  float threshold;
  Linear near, whole, output, patch;
};

struct TaggerParts {
  std::vector<std::string> tags;
  int top;  // how many are ranked
  int heads;
  SublayerWeights attention;  // without a norm
  Linear output;
  std::span<const float> thresholds;  // of a model with no head
};

struct Parts {
  LungFinderParts lungs;
  PatchGrid patches;
  AbnormalityParts abnormality;
  TaggerParts tagger;
  struct {
    Linear projection;
    SublayerWeights cells, views, ffn;
  } data_encoder;
  struct {
    Matrix embedding;
    SublayerWeights attention, ffn;
  } tag_encoder;
};

}  // namespace ratchet::hierarchical
