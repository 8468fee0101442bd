// The seam between the GPU runtime and what computes the networks: TensorRT, or the kernels in
// cuda/. The runtime owns the stream, and the tensors that docs/tensorrt.md lists.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace ratchet::gpu {

// The networks that run before a report's first token. RATCHET has the two encoders, and a
// hierarchical model the other four.
enum class Network : uint8_t {
  kEncoder,       // from a view's pixels to its keys and values
  kBatchEncoder,  // the same for kEncoderBatch views, of any studies
  kFeatures,      // from a view's pixels to its features
  kPatches,       // from a view's patches to their embeddings
  kView,          // from a view's memory to its keys and values
  kTags,          // from the tags' memory to their keys and values
};

// Few enough for one study's views, or a small batch, to fill it.
inline constexpr int kEncoderBatch = 4;

inline const char* name_of(Network network) {
  constexpr std::array kNames = {"encoder", "batch-encoder", "features", "patches", "view", "tags"};
  return kNames[static_cast<size_t>(network)];
}

inline int views_in(Network network) {
  return network == Network::kBatchEncoder ? kEncoderBatch : 1;
}

// Shapes are static, so there is one step network for each of these batch sizes.
inline constexpr std::array kStepBatchSizes = {1, kMaxSlots};
static_assert(kMaxSlots == kMaxRows);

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

class Buffers;

// A model's networks, which all of its sessions share. Its device is current in every call.
class Networks {
 public:
  Networks() = default;
  Networks(const Networks&) = delete;
  Networks& operator=(const Networks&) = delete;
  virtual ~Networks() = default;

  virtual std::unique_ptr<BoundNetwork> bind(Network network, const Buffers& buffers) const = 0;
  virtual std::unique_ptr<BoundNetwork> bind_step(const Buffers& buffers, int batch) const = 0;

  // Whether a step finds each row's slot in the Control, and appends its own keys and values, so
  // that rows may share a slot. Otherwise row n is slot n, and the runtime appends them.
  virtual bool takes_any_rows() const = 0;
};

}  // namespace ratchet::gpu
