#pragma once

#include "hierarchy/assessment.h"
#include "hierarchy/layers.h"
#include "image/preprocess.h"

namespace ratchet::hierarchy {

// [kPatches, rows, columns], from an input that is `columns` wide.
std::vector<float> cut_patches(std::span<const float> pixels, const HierarchyConfig& config,
                               int columns);

// Where a patch lies in the network's input.
Box patch_in_input(int patch, const HierarchyConfig& config);

// ADNet, from the patches' embeddings on.
class AbnormalityHead {
 public:
  struct Verdict {
    float probability;
    PatchMap map;
  };

  AbnormalityHead(const Materials& materials, const HierarchyWeights& weights);

  // `embeddings` has a row for each patch of one image.
  Verdict judge(Rows embeddings) const;

 private:
  Dense near_;  // a 3x3 convolution over the grid of patches
  Dense whole_;
  Dense output_;
  Dense patch_;
};

}  // namespace ratchet::hierarchy
