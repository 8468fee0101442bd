// A GPU's shapes are static, so a model's work is a fixed list of tasks. Each becomes a CUDA graph,
// and under TensorRT an engine. This file needs no CUDA.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace ratchet::gpu {

// Few enough for one study's views, or a small batch, to fill it.
inline constexpr int kEncoderBatch = 4;

inline constexpr std::array kStepBatchSizes = {1, kMaxSlots};
static_assert(kMaxSlots == kMaxRows);

struct Task {
  enum class Kind : uint8_t {
    kRun,    // from a network's images to its outputs
    kStore,  // from parts of a memory, or their images, to keys and values
    kStep,   // from a token for each row to the logits of one stack
  };

  std::string name;
  Kind kind;
  int index;  // of the network, the memory or the stack
  int batch;  // images, parts or rows
};

std::vector<Task> tasks_of(const Config& config);

}  // namespace ratchet::gpu
