#include "gpu/gpu_backend.h"

#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "gpu/pipeline.h"

namespace ratchet::gpu {
namespace {

// Makes and destroys an object with its device current, whichever thread does so.
template <typename T>
class OnDevice {
 public:
  template <typename Make>
  OnDevice(int device, const Make& make) : device_(device) {
    const DeviceScope scope(device_);
    object_ = make();
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  ~OnDevice() {
    try {
      const DeviceScope scope(device_);
      object_.reset();
    } catch (const BackendError&) {
      std::ignore = object_.release();  // the device is out of reach, and its memory with it
    }
  }

  int device() const { return device_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_.get(); }

 private:
  int device_;
  std::unique_ptr<T> object_;
};

// Makes the device current round each call, whichever thread it comes from.
class GpuSession final : public Session {
 public:
  GpuSession(const Config& config, Precision precision, const OnDevice<Executor>& executor)
      : pipeline_(executor.device(),
                  [&] { return std::make_unique<Pipeline>(config, precision, *executor); }) {}

  std::span<const float> run(int network, std::span<const float> images) override {
    const DeviceScope scope(pipeline_.device());
    return pipeline_->run(network, images);
  }

  void store(int memory, std::span<const MemoryPart> parts) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->store(memory, parts);
  }

  std::span<const Prediction> forward(int stack, std::span<const Row> rows,
                                      Exact /*exact*/) override {
    const DeviceScope scope(pipeline_.device());
    return pipeline_->forward(stack, rows);
  }

  void copy_slot(int from, int to, Range positions) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->copy_slot(from, to, positions);
  }

  // With a step for each token of a slot, a draft would save nothing.
  int cheap_rows() const override { return pipeline_->takes_any_rows() ? kMaxRows : 0; }

  bool decode_on_device(int stack, std::span<const Row> rows, const GreedyLimits& limits,
                        std::span<Sequence> sequences) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->decode(stack, rows, limits, sequences);
    return true;
  }

  std::optional<std::string> capture_failure() const { return pipeline_->capture_failure(); }

 private:
  OnDevice<Pipeline> pipeline_;
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(Config config, Precision precision, int device,
             const std::function<std::unique_ptr<Executor>()>& load)
      : config_(std::move(config)), precision_(precision), executor_(device, load) {}

  std::unique_ptr<Session> new_session() const override {
    auto session = std::make_unique<GpuSession>(config_, precision_, executor_);
    const std::scoped_lock lock(mutex_);
    if (!capture_failure_) capture_failure_ = session->capture_failure();
    return session;
  }

  // Enough for one request to compute while another is on the host.
  int concurrency() const override { return 2; }

  // A session captures graphs, which collides with a device-wide wait in any other thread.
  int sessions_at_load() const override { return concurrency(); }

  const char* execution() const override { return slowdown() ? "plain enqueues" : "CUDA graphs"; }

  std::optional<std::string> slowdown() const override {
    const std::scoped_lock lock(mutex_);
    return capture_failure_;
  }

 private:
  Config config_;
  Precision precision_;
  OnDevice<Executor> executor_;
  mutable std::mutex mutex_;
  mutable std::optional<std::string> capture_failure_;  // the first, of any session
};

}  // namespace

std::unique_ptr<Backend> make_backend(Config config, Precision precision, int device,
                                      const std::function<std::unique_ptr<Executor>()>& load) {
  if (precision == Precision::kInt8) {
    fail<BackendError>("a GPU runs fp16 or fp32, not int8. Choose one, or use backend 'cpu'.");
  }
  return std::make_unique<GpuBackend>(std::move(config), precision, device, load);
}

}  // namespace ratchet::gpu
