#pragma once

#include <optional>
#include <vector>

#include "cpu/image_network.h"
#include "hierarchy/layers.h"
#include "image/preprocess.h"

namespace ratchet::hierarchy {

// A single-shot detector of one object: both lungs.
class LungFinder {
 public:
  // `config` must outlive it.
  LungFinder(const Materials& materials, const LungFinderConfig& config,
             const HierarchyWeights& weights);

  std::optional<Box> find(const Image& image) const;

  // The lungs with a margin, or the whole image if there are none.
  Box crop_for(const std::optional<Box>& lungs, const Image& image) const;

 private:
  std::vector<float> detect(const NetworkInput& square) const;

  const LungFinderConfig& config_;
  cpu::Context context_;
  cpu::ImageNetwork network_;
  std::vector<float> anchors_;
};

}  // namespace ratchet::hierarchy
