#include "cuda/cuda_backend.h"

#include <mutex>
#include <set>
#include <utility>

#include "base/error.h"
#include "cuda/decoder.h"
#include "cuda/encoder.h"
#include "gpu/device.h"
#include "gpu/gpu_backend.h"

namespace ratchet::cuda {
namespace {

class Kernels final : public gpu::Executor {
 public:
  Kernels(const Config& config, const Weights& weights, Precision precision) try
      : weights_(precision),
        encoder_(config, weights, weights_),
        decoder_(config.writes() ? std::make_unique<Decoder>(config, weights, weights_) : nullptr) {
    weights.release_pages();
  } catch (const ModelError& error) {
    throw BackendError(error.what());  // a weight is beyond fp16, but the CPU may still run it
  }

  std::unique_ptr<gpu::BoundTask> bind(const gpu::Task& task,
                                       const gpu::Buffers& buffers) const override {
    auto program =
        std::make_unique<Program>(weights_.half(), buffers.stream(), is_first_of_its_kind(task));
    task.kind == gpu::Task::Kind::kStep ? decoder_->write(*program, task, buffers)
                                        : encoder_.write(*program, task, buffers);
    return program;
  }

  bool takes_any_rows() const override { return true; }

 private:
  // A task has the same kernels at every batch size, and in every session.
  bool is_first_of_its_kind(const gpu::Task& task) const {
    const std::scoped_lock lock(mutex_);
    return bound_.emplace(task.kind, task.index).second;
  }

  DeviceWeights weights_;
  Encoder encoder_;
  std::unique_ptr<Decoder> decoder_;
  mutable std::mutex mutex_;
  mutable std::set<std::pair<gpu::Task::Kind, int>> bound_;
};

}  // namespace

Accelerator accelerator(int device) {
  gpu::describe_device(device);
  return {[device](const Config& config, const Weights& weights, Precision precision) {
    // The caches hold heads as the kernels pad them.
    Config padded = config;
    padded.decoder.head_width = round_up(config.decoder.head_width, kPack);
    return gpu::make_backend(std::move(padded), precision, device,
                             [&] { return std::make_unique<Kernels>(config, weights, precision); });
  }};
}

}  // namespace ratchet::cuda
