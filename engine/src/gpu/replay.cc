#include "gpu/replay.h"

#include <utility>

#include "base/error.h"

namespace ratchet::gpu {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

// Null if the work was refused or did something that cannot be captured.
Graph record(cudaStream_t stream, const std::function<bool()>& enqueue) {
  // Thread-local mode leaves other threads free to allocate meanwhile.
  if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) != cudaSuccess) return {};
  const auto end = [stream] {
    cudaGraph_t graph = nullptr;
    return Graph(cudaStreamEndCapture(stream, &graph) == cudaSuccess ? graph : nullptr);
  };
  try {
    const bool accepted = enqueue();
    Graph graph = end();
    return accepted ? std::move(graph) : nullptr;
  } catch (const BackendError&) {
    end();
    return {};
  } catch (...) {
    end();
    throw;
  }
}

size_t count_nodes(const Graph& graph) {
  size_t nodes = 0;
  return graph && cudaGraphGetNodes(graph.get(), nullptr, &nodes) == cudaSuccess ? nodes : 0;
}

}  // namespace

Replay::Replay(std::string name, std::unique_ptr<BoundNetwork> network,
               std::function<void()> afterwards, cudaStream_t stream)
    : name_(std::move(name)),
      network_(std::move(network)),
      afterwards_(std::move(afterwards)),
      stream_(stream) {
  // The first run loads kernels and allocates, neither of which can be captured.
  enqueue_plainly();
  check(cudaStreamSynchronize(stream), concat("run the ", name_, " network"));
  if (network_->can_capture(reinterpret_cast<uintptr_t>(stream))) graph_ = capture();
  cudaGetLastError();  // a failed capture is no error
}

Replay::GraphExec Replay::capture() const {
  const auto own_work = [this] {
    afterwards_();
    return true;
  };
  const Graph graph = record(stream_, [&] {
    return network_->enqueue(reinterpret_cast<uintptr_t>(stream_)) && own_work();
  });
  // A network can claim success and record nothing. Replaying that would repeat stale results.
  if (count_nodes(graph) <= count_nodes(record(stream_, own_work))) return {};
  cudaGraphExec_t executable = nullptr;
  if (cudaGraphInstantiateWithFlags(&executable, graph.get(), 0) != cudaSuccess) return {};
  return GraphExec(executable);
}

void Replay::enqueue_plainly() const {
  if (!network_->enqueue(reinterpret_cast<uintptr_t>(stream_))) {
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
