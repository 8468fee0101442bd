#pragma once

#include <optional>
#include <vector>

#include "cpu/host_network.h"
#include "image/preprocess.h"
#include "papers/hierarchical/layers.h"
#include "papers/hierarchical/parts.h"

namespace ratchet::hierarchical {

struct Framing {
  std::optional<Box> lungs;
  Box crop;  // the lungs with a margin, or the whole radiograph if there are none
};

// A single-shot detector of one object: both lungs.
class LungFinder {
 public:
  LungFinder(const Materials& materials, const NetworkConfig& config, const NetworkWeights& weights,
             const LungFinderParts& parts);

  // Looks only inside the image's borders.
  Framing frame(const Image& image) const;

 private:
  std::optional<Box> find(const Image& image, const Box& part) const;

  cpu::HostNetwork network_;
  std::vector<int> outputs_;
  float margin_;
  std::vector<float> anchors_;
};

}  // namespace ratchet::hierarchical
