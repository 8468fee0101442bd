#pragma once

#include <vector>

#include "cuda/device_weights.h"
#include "cuda/program.h"

namespace ratchet::cuda {

// One pass of a stack, from the rows' tokens to their logits and attention.
class Decoder {
 public:
  // `config` must outlive it.
  Decoder(const Config& config, const Weights& weights, DeviceWeights& device);

  void write(Program& program, const gpu::Task& step, const gpu::Buffers& buffers) const;

 private:
  struct SublayerPanels {
    Panels input;  // in self-attention, to the keys and values too
    Panels output;
    Panels keys_values;  // only of a memory that a stack makes
    Affine norm;
  };

  class Pass;

  const Config& config_;
  const void* embedding_;
  const float* positions_;
  std::vector<SublayerPanels> sublayers_;
  Affine final_norm_;
  Panels output_;
};

}  // namespace ratchet::cuda
