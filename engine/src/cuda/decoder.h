#pragma once

#include <optional>
#include <vector>

#include "cuda/device_weights.h"
#include "cuda/program.h"
#include "gpu/buffers.h"

namespace ratchet::cuda {

// One pass, from the rows' tokens to their logits and attention.
class Decoder {
 public:
  // `config` must outlive it.
  Decoder(const Config& config, const Weights& weights, DeviceWeights& device);

  void write(Program& program, const gpu::Buffers& buffers, int batch) const;

 private:
  // An attention or a feed-forward.
  struct Sublayer {
    Panels in;
    Panels out;
    Affine norm;
  };

  struct Layer {
    Sublayer self;
    Sublayer cross;
    std::optional<Sublayer> tags;
    Sublayer ffn;
    Panels findings;  // in an impression layer, to the keys and values of `cross`
  };

  class Pass;

  const Config& config_;
  const void* embedding_;
  const float* positions_;
  std::vector<Layer> layers_;
  std::vector<Layer> impression_layers_;
  Panels output_;
};

}  // namespace ratchet::cuda
