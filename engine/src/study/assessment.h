#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/warning.h"
#include "image/preprocess.h"

namespace ratchet {

struct Tag {
  std::string name;
  float probability;
  bool reported;  // it passed its threshold, and so the decoder was told of it
};

// Where a model looked in one view, in the view's own pixels.
struct Regions {
  std::optional<Box> lungs;
  Box crop;                      // all that the networks saw
  std::vector<Box> patches;      // row by row; one that holds only padding is empty
  std::vector<float> patch_map;  // each patch's chance of being abnormal
};

// What a model decided about a study before it wrote. It is empty for a model that only writes.
struct Assessment {
  std::optional<float> abnormality;
  std::vector<Tag> tags;                        // the likeliest first
  std::vector<std::optional<Regions>> regions;  // one per image; none for a view not read
  std::vector<Warning> warnings;                // about a text that is written from all this
};

}  // namespace ratchet
