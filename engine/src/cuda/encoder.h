#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "cuda/device_weights.h"
#include "cuda/program.h"
#include "gpu/buffers.h"

namespace ratchet::cuda {

// A narrow, channel-last array in a program's memory, which holds `batch` images end to end.
struct Activations {
  BufferShape shape;
  int batch;
  std::byte* values;

  int pixels() const { return batch * shape.pixels(); }
  int pitch() const { return round_up(shape.channels, kPack); }
};

class ImageNetwork {
 public:
  // `config` must outlive it.
  ImageNetwork(const EncoderConfig& config, std::span<const ImageStepWeights> weights,
               DeviceWeights& device);

  // Takes `pixels` as [batch, rows, columns], and returns the last step's target.
  Activations write(Program& program, float* pixels, int batch) const;

 private:
  struct StepWeights {
    Affine preactivation;
    const void* depthwise;
    Panels matrix;
  };

  const EncoderConfig& config_;
  std::vector<StepWeights> steps_;
};

// Each gpu::Network: an image network, a projection to every layer's keys and values, or both.
class Encoder {
 public:
  // `config` must outlive it.
  Encoder(const Config& config, const Weights& weights, DeviceWeights& device);

  void write(Program& program, gpu::Network network, const gpu::Buffers& buffers) const;

 private:
  const Config& config_;
  ImageNetwork image_;
  Panels view_keys_values_;
  // Only a hierarchical model has these two.
  std::unique_ptr<ImageNetwork> patches_;
  Panels tag_keys_values_{};
};

}  // namespace ratchet::cuda
