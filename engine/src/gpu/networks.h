// The seam between the GPU runtime and whatever computes the networks. The runtime owns every
// buffer and the stream. docs/tensorrt.md lists the networks and their tensors.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace ratchet::gpu {

// Shapes are static, so there is one step network for each of these batch sizes.
inline constexpr std::array kStepBatchSizes = {1, kMaxSlots};

// A dense row-major tensor in device memory, aligned to 256 bytes.
struct Binding {
  std::string name;
  uintptr_t address;
  std::string type;  // as NumPy names it
  std::vector<int64_t> shape;
};

// A network tied to one session's buffers. A stream is a cudaStream_t.
class BoundNetwork {
 public:
  BoundNetwork() = default;
  BoundNetwork(const BoundNetwork&) = delete;
  BoundNetwork& operator=(const BoundNetwork&) = delete;
  virtual ~BoundNetwork() = default;

  virtual bool can_capture(uintptr_t stream) = 0;
  // Returns false if it refuses.
  virtual bool enqueue(uintptr_t stream) = 0;
};

// Binds "encoder" or "step-<batch size>". Throws BackendError if that network has other tensors.
using Binder = std::function<std::unique_ptr<BoundNetwork>(const std::string& network,
                                                           const std::vector<Binding>& tensors)>;

}  // namespace ratchet::gpu
