#pragma once

#include <array>
#include <vector>

#include "model/config.h"

namespace ratchet {

using PatchMap = std::array<float, kPatches>;  // each patch's chance of being abnormal, row by row

struct RankedTag {
  int id;
  float probability;
  bool reported;  // it passed its threshold, and so the decoder was told of it
};

// What a hierarchical model decides about a study before it writes.
struct Assessment {
  float abnormality = 0;
  std::vector<PatchMap> patch_maps;  // in the order in which the views were read
  std::vector<RankedTag> tags;       // the likeliest first; none for a study that is normal
};

}  // namespace ratchet
