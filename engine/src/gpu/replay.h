#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gpu/cuda.h"
#include "gpu/executor.h"

namespace ratchet::gpu {

// A task, and the runtime's own work after it, as one CUDA graph. Where capture is refused, each
// launch enqueues both again.
class Replay {
 public:
  // Runs both once if the task needs that, and waits for the stream, before it captures them.
  Replay(std::string name, std::unique_ptr<BoundTask> task, std::function<void()> afterwards,
         cudaStream_t stream);

  const std::optional<std::string>& capture_failure() const { return capture_failure_; }
  void launch() const;

 private:
  using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  void enqueue_plainly() const;
  GraphExec capture() const;  // throws BackendError

  std::string name_;
  std::unique_ptr<BoundTask> task_;
  std::function<void()> afterwards_;
  cudaStream_t stream_;
  GraphExec graph_;
  std::optional<std::string> capture_failure_;
};

}  // namespace ratchet::gpu
