#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/warning.h"
#include "study/observation.h"

namespace ratchet {

struct Tag {
  std::string name;
  float probability;
  bool reported;  // the decoder was told that it is there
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
  std::vector<Observation> observations;
  std::vector<Observation> second_opinions;  // a second reader's, which the decoder never saw
  std::optional<float> abnormality;
  std::vector<Tag> tags;                        // the likeliest first
  std::vector<std::optional<Regions>> regions;  // one per image; none for a view not read
  std::vector<Warning> warnings;                // about a text that is written from all this

  // Its own observations, and then a second reader's of other findings.
  std::vector<const Observation*> all_observations() const {
    std::vector<const Observation*> all;
    for (const auto* list : {&observations, &second_opinions}) {
      for (const Observation& each : *list) {
        if (std::ranges::count(all, each.name, &Observation::name) == 0) all.push_back(&each);
      }
    }
    return all;
  }
};

}  // namespace ratchet
