#include "gpu/gpu_backend.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "gpu/buffers.h"
#include "gpu/replay.h"

namespace ratchet::gpu {
namespace {

std::vector<Network> networks_of(const Config& config) {
  if (!config.hierarchy) return {Network::kEncoder, Network::kBatchEncoder};
  return {Network::kFeatures, Network::kPatches, Network::kView, Network::kTags};
}

// Everything of a session that lives on the device. Its device must be current throughout.
class Pipeline {
 public:
  Pipeline(const Config& config, Precision precision, const Networks& networks)
      : config_(config),
        any_rows_(networks.takes_any_rows()),
        buffers_(config, precision, stream()),
        staging_(kMaxSlots / kEncoderBatch * buffers_.input_size(), stream()),
        logits_(static_cast<float*>(allocate_pinned(kMaxRows * vocabulary() * sizeof(float)))),
        attention_(kMaxRows * config.attention_size()) {
    for (const Network network : networks_of(config)) {
      encoders_.try_emplace(
          network, name_of(network), networks.bind(network, buffers_), [] {}, stream());
    }
    Advance advance = buffers_.advance_job();
    if (any_rows_) advance.new_rows = nullptr;
    for (const int batch : kStepBatchSizes) {
      steps_.emplace_back(
          concat("step-", batch), networks.bind_step(buffers_, batch),
          [this, advance, batch] { launch_advance(advance, batch, stream()); }, stream());
    }
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() { cudaStreamSynchronize(stream()); }

  // The host queues one group of views after another, and waits once, at the end.
  void encode(std::span<const ViewInput> views) {
    while (!views.empty()) {
      const Network network =
          views.size() >= kEncoderBatch ? Network::kBatchEncoder : Network::kEncoder;
      const int count = views_in(network);
      for (int i = 0; i < count; ++i) {
        staging_.upload(views[i].pixels, buffers_.input() + i * views[i].pixels.size());
      }
      encoders_.at(network).launch();
      for (int i = 0; i < count; ++i) buffers_.store_view(views[i].slot, views[i].view, network, i);
      views = views.subspan(count);
    }
    wait();
  }

  std::span<const float> features(Network network, std::span<const float> pixels) {
    const size_t size = config_.hierarchy && network == Network::kPatches
                            ? kPatches * config_.hierarchy->patches.output().size()
                            : config_.encoder.output().size();
    launch(network, pixels);
    buffers_.features().download(0, size);
    wait();
    return {buffers_.features().host(), size};
  }

  void store_view(int slot, int view, std::span<const float> memory) {
    launch(Network::kView, memory);
    buffers_.store_view(slot, view, Network::kView);
  }

  void store_tags(int slot, std::span<const float> memory) {
    launch(Network::kTags, memory);
    buffers_.store_tags(slot);
    wait();
  }

  // A row may need the keys of the row before it, which not every step network can give it.
  std::span<const Prediction> forward(std::span<const Row> rows) {
    for (size_t first = 0; first < rows.size();) {
      size_t end = first + 1;
      while (end < rows.size() && (any_rows_ || rows[end].slot > rows[end - 1].slot)) ++end;
      predict(rows.subspan(first, end - first), first);
      first = end;
    }
    return std::span(predictions_).first(rows.size());
  }

  void decode(std::span<Sequence> sequences, const GenerateOptions& options, int steps) {
    std::array<Row, kMaxSlots> pending{};
    size_t count = 0;
    for (const Sequence& sequence : sequences) {
      if (sequence.stop) continue;
      pending[count++] = {sequence.slot, sequence.length(), sequence.last_token(config_.tokens)};
    }
    if (count == 0) return;
    const auto rows = std::span(pending).first(count);
    const int earliest = std::ranges::min(rows, {}, &Row::position).position;
    const int launched = run(start(rows, options.min_tokens, options.max_tokens),
                             std::min(steps, options.max_tokens - earliest));

    buffers_.control().download(0, 1);
    for (const Row& row : rows) {
      download_records(row, std::min(launched, options.max_tokens - row.position));
    }
    wait();
    for (size_t i = 0; i < rows.size(); ++i) {
      collect(*std::ranges::find(sequences, rows[i].slot, &Sequence::slot), step_row(rows, i));
    }
  }

  void copy_slot(int from, int to, Range positions) const {
    buffers_.copy_slot(from, to, positions);
  }

  bool takes_any_rows() const { return any_rows_; }

  // Why a network is not replayed from a graph, if one is not.
  std::optional<std::string> capture_failure() const {
    for (const Replay& step : steps_) {
      if (step.capture_failure()) return step.capture_failure();
    }
    for (const auto& [network, encoder] : encoders_) {
      if (encoder.capture_failure()) return encoder.capture_failure();
    }
    return std::nullopt;
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }
  void wait() { staging_.drain(); }
  size_t vocabulary() const { return config_.decoder.vocabulary_size; }

  void launch(Network network, std::span<const float> input) {
    staging_.upload(input, buffers_.input());
    encoders_.at(network).launch();
  }

  size_t entry_of(const Row& row) const {
    return static_cast<size_t>(row.slot) * config_.decoder.positions + row.position;
  }

  // Where a step computes `rows[i]`.
  int step_row(std::span<const Row> rows, size_t i) const {
    return any_rows_ ? static_cast<int>(i) : rows[i].slot;
  }

  // Calls `visit(first, count)` for each run of one slot's successive positions.
  template <typename Visit>
  static void for_each_run(std::span<const Row> rows, const Visit& visit) {
    for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
      while (end < rows.size() && rows[end].slot == rows[first].slot &&
             rows[end].position == rows[end - 1].position + 1) {
        ++end;
      }
      visit(first, end - first);
    }
  }

  std::span<const float> recorded_attention(size_t entry) const {
    const size_t size = config_.attention_size();
    return {buffers_.attention_record().host() + entry * size, size};
  }

  // One step, whose results become the predictions from index `first` on.
  void predict(std::span<const Row> rows, size_t first) {
    const auto logits_of = [&](size_t i) { return logits_.get() + (first + i) * vocabulary(); };
    start(rows, 0, 0).launch();  // at the limit already, so the picks stay out of the history
    for_each_run(rows, [&](size_t i, size_t count) {
      check(cudaMemcpyAsync(logits_of(i), buffers_.logits() + step_row(rows, i) * vocabulary(),
                            count * vocabulary() * sizeof(float), cudaMemcpyDeviceToHost, stream()),
            "copy from the GPU");
      download_records(rows[i], count);
    });
    wait();

    for (size_t i = 0; i < rows.size(); ++i) {
      const Pick pick = buffers_.picks().host()[entry_of(rows[i])];
      const size_t size = config_.attention_size();
      const std::span attention(&attention_[(first + i) * size], size);
      std::ranges::copy(recorded_attention(entry_of(rows[i])), attention.begin());
      predictions_[first + i] = {.logits = {logits_of(i), vocabulary()},
                                 .summary = {pick.token, pick.log_normalizer},
                                 .attention = attention};
    }
  }

  // Sets `rows` running and all others idle. Returns the smallest step that covers them.
  const Replay& start(std::span<const Row> rows, int min_tokens, int max_tokens) {
    Control& control = *buffers_.control().host();
    control = {};
    control.min_tokens = min_tokens;
    control.max_tokens = max_tokens;
    int last = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const int at = step_row(rows, i);
      control.position[at] = rows[i].position;
      control.slot[at] = rows[i].slot;
      control.status[at] = Status::kRunning;
      buffers_.history().host()[entry_of(rows[i])] = rows[i].token;
      last = std::max(last, at);
    }
    for_each_run(
        rows, [&](size_t i, size_t count) { buffers_.history().upload(entry_of(rows[i]), count); });
    buffers_.control().upload(0, 1);
    return steps_[std::ranges::upper_bound(kStepBatchSizes, last) - kStepBatchSizes.begin()];
  }

  // Launches up to `steps` steps, and returns how many. The host stays one step ahead, so that the
  // device never waits for it. One step therefore follows the end, with no row running.
  int run(const Replay& step, int steps) {
    for (int launched = 0; launched < steps; ++launched) {
      const Lookout& lookout = lookouts_[launched % 2];
      if (launched >= 2 && lookout.saw_all_stop()) return launched;
      step.launch();
      lookout.post(buffers_.control().device(), stream());
    }
    return steps;
  }

  void download_records(const Row& first, size_t count) const {
    const size_t size = config_.attention_size();
    buffers_.picks().download(entry_of(first), count);
    buffers_.attention_record().download(entry_of(first) * size, count * size);
  }

  void collect(Sequence& sequence, int step_row) const {
    const Row first{sequence.slot, sequence.length(), kNoToken};
    const Control& control = *buffers_.control().host();
    const Status status = control.status[step_row];
    const int end = control.position[step_row] + (status == Status::kAtLimit ? 1 : 0);
    for (Row row = first; row.position < end; ++row.position) {
      const Pick pick = buffers_.picks().host()[entry_of(row)];
      sequence.append(pick.token, pick.logit - pick.log_normalizer,
                      recorded_attention(entry_of(row)));
    }
    sequence.passes += end - first.position + (status == Status::kEnded ? 1 : 0);
    if (status == Status::kOverflowed) {
      fail<BackendError>("the network overflowed on the GPU at token ", end + 1,
                         ". Use precision fp32, or backend 'cpu'.");
    }
    if (status == Status::kEnded) sequence.stop = StopReason::kEnd;
    if (status == Status::kAtLimit) sequence.stop = StopReason::kLimit;
  }

  // A copy of the control block as it was at one point in the stream.
  class Lookout {
   public:
    void post(const Control* control, cudaStream_t stream) const {
      check(cudaMemcpyAsync(seen_.get(), control, sizeof(Control), cudaMemcpyDeviceToHost, stream),
            "copy from the GPU");
      check(cudaEventRecord(arrived_.get(), stream), "record a CUDA event");
    }

    bool saw_all_stop() const {
      check(cudaEventSynchronize(arrived_.get()), "run on the GPU");
      return std::ranges::count(seen_->status, Status::kRunning) == 0;
    }

   private:
    PinnedArray<Control> seen_{static_cast<Control*>(allocate_pinned(sizeof(Control)))};
    Event arrived_ = new_event();
  };

  const Config& config_;
  bool any_rows_;
  Stream stream_ = new_stream();
  Buffers buffers_;
  Staging staging_;
  std::map<Network, Replay> encoders_;
  std::vector<Replay> steps_;  // as kStepBatchSizes
  std::array<Lookout, 2> lookouts_;

  PinnedArray<float> logits_;
  std::vector<float> attention_;
  std::array<Prediction, kMaxRows> predictions_{};
};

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
  GpuSession(const Config& config, Precision precision, const OnDevice<Networks>& networks)
      : pipeline_(networks.device(),
                  [&] { return std::make_unique<Pipeline>(config, precision, *networks); }) {}

  void encode(std::span<const ViewInput> views) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->encode(views);
  }

  std::span<const float> features(std::span<const float> pixels) override {
    const DeviceScope scope(pipeline_.device());
    return pipeline_->features(Network::kFeatures, pixels);
  }

  std::span<const float> embed_patches(std::span<const float> patches) override {
    const DeviceScope scope(pipeline_.device());
    return pipeline_->features(Network::kPatches, patches);
  }

  void store_view(int slot, int view, std::span<const float> memory) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->store_view(slot, view, memory);
  }

  void store_tags(int slot, std::span<const float> memory) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->store_tags(slot, memory);
  }

  std::span<const Prediction> forward(std::span<const Row> rows, Exact /*exact*/) override {
    const DeviceScope scope(pipeline_.device());
    return pipeline_->forward(rows);
  }

  void copy_slot(int from, int to, Range positions) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->copy_slot(from, to, positions);
  }

  // With a step for each token of a slot, a draft would save nothing.
  int cheap_rows() const override { return pipeline_->takes_any_rows() ? kMaxRows : 0; }

  bool decode_on_device(std::span<Sequence> sequences, const GenerateOptions& options,
                        int steps) override {
    const DeviceScope scope(pipeline_.device());
    pipeline_->decode(sequences, options, steps);
    return true;
  }

  std::optional<std::string> capture_failure() const { return pipeline_->capture_failure(); }

 private:
  OnDevice<Pipeline> pipeline_;
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(Config config, Precision precision, int device,
             const std::function<std::unique_ptr<Networks>()>& load)
      : config_(std::move(config)), precision_(precision), networks_(device, load) {}

  std::unique_ptr<Session> new_session() const override {
    auto session = std::make_unique<GpuSession>(config_, precision_, networks_);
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
  OnDevice<Networks> networks_;
  mutable std::mutex mutex_;
  mutable std::optional<std::string> capture_failure_;  // the first, of any session
};

}  // namespace

std::unique_ptr<Backend> make_backend(Config config, Precision precision, int device,
                                      const std::function<std::unique_ptr<Networks>()>& load) {
  if (precision == Precision::kInt8) {
    fail<BackendError>("a GPU runs fp16 or fp32, not int8. Choose one, or use backend 'cpu'.");
  }
  return std::make_unique<GpuBackend>(std::move(config), precision, device, load);
}

}  // namespace ratchet::gpu
