#pragma once

#include <vector>

#include "image/preprocess.h"
#include "papers/hierarchical/layers.h"
#include "papers/hierarchical/parts.h"

namespace ratchet::hierarchical {

// [kPatches, rows, columns]
std::vector<float> cut_patches(const NetworkInput& input, const PatchGrid& grid);

// Where a patch lies in the network's input.
Box patch_in_input(int patch, const PatchGrid& grid);

// ADNet, from the patches' embeddings on.
class AbnormalityHead {
 public:
  struct Verdict {
    float probability;
    std::vector<float> map;  // of each patch
  };

  AbnormalityHead(const Materials& materials, const AbnormalityParts& parts);

  // `embeddings` has a row for each patch of one image.
  Verdict judge(Rows embeddings) const;

 private:
  Dense near_;  // a 3x3 convolution over the grid of patches
  Dense whole_;
  Dense output_;
  Dense patch_;
};

}  // namespace ratchet::hierarchical
