#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/context.h"
#include "cpu/packed_matrix.h"
#include "cpu/separable.h"
#include "cpu/winograd.h"
#include "model/weights.h"

namespace ratchet::cpu {

// Runs a list of image steps. Its buffers are always fp32: it is bound by arithmetic, not by
// memory.
class ImageNetwork {
 public:
  struct State {
    std::vector<float*> buffers;
    std::vector<float*> scratch;  // one for each slice of a job
  };

  ImageNetwork(const Context& context, const NetworkConfig& config,
               std::span<const ImageStepWeights> weights, Precision precision, Arena& arena);

  const NetworkConfig& config() const { return config_; }

  // For all of the context's threads, or for 1: the one that calls `run`.
  State new_state(Arena& arena, int threads) const;

  // Returns the last step's output, [cells, channels], which lives in `state`. So do the buffers
  // that no step reads; the others share their memory.
  std::span<const float> run(std::span<const float> pixels, const State& state) const;

 private:
  struct Layer {
    ImageStep step;
    BufferShape source;
    BufferShape target;
    ScaleShift preactivation;
    PackedMatrix matrix;  // a convolution has one of these three
    std::optional<SeparableConvolution> separable;
    std::optional<WinogradConvolution> winograd;
  };

  void read_pixel(const Layer& layer, const float* pixel, float* out) const;
  void gather_window(const Layer& layer, const float* source, int row, int column,
                     float* out) const;
  void gather_windows(const Layer& layer, const float* source, Range pixels, float* out) const;
  void run_layer(const Layer& layer, const State& state, Slice slice) const;
  void convolve(const Layer& layer, const State& state, Slice slice) const;
  void pool(const Layer& layer, const State& state, Slice slice) const;

  const Context& context_;
  const NetworkConfig& config_;
  std::vector<Layer> layers_;
};

}  // namespace ratchet::cpu
