#pragma once

#include <optional>
#include <vector>

#include "cpu/image_network.h"
#include "hierarchy/layers.h"
#include "image/preprocess.h"

namespace ratchet::hierarchy {

struct Framing {
  std::optional<Box> lungs;
  Box crop;  // the lungs with a margin, or the whole radiograph if there are none
};

// A single-shot detector of one object: both lungs.
class LungFinder {
 public:
  // `config` must outlive it.
  LungFinder(const Materials& materials, const LungFinderConfig& config,
             const HierarchyWeights& weights);

  // Looks only inside the image's borders.
  Framing frame(const Image& image) const;

 private:
  std::optional<Box> find(const Image& image, const Box& part) const;
  std::vector<float> detect(const NetworkInput& square) const;

  const LungFinderConfig& config_;
  cpu::Context context_;
  cpu::ImageNetwork network_;
  std::vector<float> anchors_;
};

}  // namespace ratchet::hierarchy
