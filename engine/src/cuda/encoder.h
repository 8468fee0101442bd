#pragma once

#include <cstddef>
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
  ImageNetwork(const NetworkConfig& config, std::span<const ImageStepWeights> weights,
               DeviceWeights& device);

  // Takes `pixels` as [batch, rows, columns], and returns the last step's target.
  Activations write(Program& program, float* pixels, int batch) const;

 private:
  struct StepWeights {
    Affine preactivation;
    const void* depthwise;
    Panels matrix;
  };

  const NetworkConfig& config_;
  std::vector<StepWeights> steps_;
};

// Each task that is no step: a network, a projection to keys and values, or both.
class Encoder {
 public:
  // `config` must outlive it.
  Encoder(const Config& config, const Weights& weights, DeviceWeights& device);

  void write(Program& program, const gpu::Task& task, const gpu::Buffers& buffers) const;

 private:
  const Config& config_;
  std::vector<ImageNetwork> networks_;
  std::vector<Panels> keys_values_;  // for each memory that is stored, of all its readers
};

}  // namespace ratchet::cuda
