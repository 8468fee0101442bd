#include "gpu/replay.h"

#include <utility>

#include "base/error.h"

namespace ratchet::gpu {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

// Unlike check(), gives no advice: the work can still run without a graph.
void require(cudaError_t status) {
  if (status != cudaSuccess) fail<BackendError>(cudaGetErrorString(status));
}

Graph record(cudaStream_t stream, const std::function<void()>& enqueue) {
  // Thread-local mode leaves other threads free to allocate meanwhile.
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  require(cudaStreamEndCapture(stream, &graph));
  return Graph(graph);
}

size_t count_nodes(const Graph& graph) {
  size_t nodes = 0;
  require(cudaGraphGetNodes(graph.get(), nullptr, &nodes));
  return nodes;
}

}  // namespace

Replay::Replay(std::string name, std::unique_ptr<BoundTask> task, std::function<void()> afterwards,
               cudaStream_t stream)
    : name_(std::move(name)),
      task_(std::move(task)),
      afterwards_(std::move(afterwards)),
      stream_(stream) {
  if (task_->needs_first_run()) enqueue_plainly();
  check(cudaStreamSynchronize(stream), concat("run the ", name_, " network"));
  try {
    graph_ = capture();
  } catch (const BackendError& error) {
    cudaGetLastError();  // clears it
    capture_failure_ = concat("the ", name_, " network has no CUDA graph (", error.what(),
                              "), so its kernels are launched one by one.");
  }
}

Replay::GraphExec Replay::capture() const {
  const auto stream = reinterpret_cast<uintptr_t>(stream_);
  if (!task_->can_capture(stream)) fail<BackendError>("it says that it cannot be captured");
  const Graph graph = record(stream_, [&] {
    if (!task_->enqueue(stream)) fail<BackendError>("it refused to be captured");
    afterwards_();
  });
  // A network can claim success and record nothing. Replaying that would repeat stale results.
  if (count_nodes(graph) <= count_nodes(record(stream_, afterwards_))) {
    fail<BackendError>("it recorded nothing");
  }
  cudaGraphExec_t executable = nullptr;
  require(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0));
  return GraphExec(executable);
}

void Replay::enqueue_plainly() const {
  if (!task_->enqueue(reinterpret_cast<uintptr_t>(stream_))) {
    fail<BackendError>("the ", name_, " network refused to run. Run `ratchet-trt verify`, and put ",
                       "its output in a bug report.");
  }
  afterwards_();
}

void Replay::launch() const {
  if (graph_) {
    check(cudaGraphLaunch(graph_.get(), stream_), "launch a CUDA graph");
  } else {
    enqueue_plainly();
  }
}

}  // namespace ratchet::gpu
