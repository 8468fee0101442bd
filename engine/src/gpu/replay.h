#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gpu/cuda.h"
#include "gpu/networks.h"

namespace ratchet::gpu {

// A network, and the runtime's own work after it, as one CUDA graph. Where capture is refused, each
// launch enqueues both again.
class Replay {
 public:
  // Runs both once, and waits for that, before it captures them.
  Replay(std::string name, std::unique_ptr<BoundNetwork> network, std::function<void()> afterwards,
         cudaStream_t stream);

  const std::optional<std::string>& capture_failure() const { return capture_failure_; }
  void launch() const;

 private:
  using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  void enqueue_plainly() const;
  GraphExec capture() const;  // throws BackendError

  std::string name_;
  std::unique_ptr<BoundNetwork> network_;
  std::function<void()> afterwards_;
  cudaStream_t stream_;
  GraphExec graph_;
  std::optional<std::string> capture_failure_;
};

}  // namespace ratchet::gpu
