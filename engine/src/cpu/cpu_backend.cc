#include "cpu/cpu_backend.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/decoder_state.h"
#include "cpu/image_network.h"
#include "cpu/usable_cores.h"

namespace ratchet::cpu {
namespace {

class CpuSession final : public Session {
 public:
  CpuSession(const Config& config, const Context& context, const ImageNetwork& encoder,
             const ImageNetwork* patches, const Decoder& decoder)
      : context_(context),
        encoder_(encoder),
        patches_(patches),
        encoder_state_(encoder.new_state(arena_, context.pool.size())),
        decoder_state_(context, decoder, config) {
    if (!config.hierarchy) return;
    embeddings_.resize(kPatches * config.hierarchy->patches.output().size());
    for (int thread = 0; thread < std::min(context.pool.size(), kPatches); ++thread) {
      patch_states_.push_back(patches->new_state(arena_, 1));
    }
  }

  void encode(std::span<const ViewInput> views) override {
    for (const auto& [slot, view, pixels] : views) store_view(slot, view, features(pixels));
  }

  std::span<const float> features(std::span<const float> pixels) override {
    return encoder_.run(pixels, encoder_state_);
  }

  // Each thread takes whole patches, so none waits for another or reads what another wrote.
  std::span<const float> embed_patches(std::span<const float> patches) override {
    const size_t pixels = patches.size() / kPatches;
    const size_t width = embeddings_.size() / kPatches;
    std::atomic<size_t> next = 0;
    context_.pool.run([&](Slice slice) {
      if (slice.index >= std::ssize(patch_states_)) return;
      for (size_t patch = next++; patch < kPatches; patch = next++) {
        std::ranges::copy(
            patches_->run(patches.subspan(patch * pixels, pixels), patch_states_[slice.index]),
            &embeddings_[patch * width]);
      }
    });
    return embeddings_;
  }

  void store_view(int slot, int view, std::span<const float> memory) override {
    decoder_state_.add_view(slot, view, memory.data());
  }

  void store_tags(int slot, std::span<const float> memory) override {
    decoder_state_.add_tags(slot, memory.data());
  }

  std::span<const Prediction> forward(std::span<const Row> rows, Exact exact) override {
    return decoder_state_.forward(rows, exact);
  }

  void copy_slot(int from, int to, Range positions) override {
    decoder_state_.copy_slot(from, to, positions);
  }

  // Beyond this many, arithmetic and not memory sets the pace.
  int cheap_rows() const override { return 8; }

  int rough_rows() const override { return decoder_state_.rough_rows(); }

 private:
  Arena arena_{Arena::Pages::kHuge};
  const Context& context_;
  const ImageNetwork& encoder_;
  const ImageNetwork* patches_;  // only a hierarchical model has one
  ImageNetwork::State encoder_state_;
  std::vector<ImageNetwork::State> patch_states_;  // one for each thread
  std::vector<float> embeddings_;
  DecoderState decoder_state_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const ModelFile& file, const Config& config, const Settings& settings)
      : config_(config),
        context_{settings.kernels, ThreadPool(settings.threads)},
        encoder_(context_, config.encoder, file.weights.encoder, settings.precision, weights_),
        decoder_(context_, file, settings, weights_) {
    if (!config.hierarchy || !file.weights.hierarchy) return;
    patches_ = std::make_unique<ImageNetwork>(context_, config.hierarchy->patches,
                                              file.weights.hierarchy->patches, settings.precision,
                                              weights_);
  }

  std::unique_ptr<Session> new_session() const override {
    return std::make_unique<CpuSession>(config_, context_, encoder_, patches_.get(), decoder_);
  }

  int concurrency() const override { return std::max(context_.pool.size(), usable_cores()); }

  const char* execution() const override { return execution_.c_str(); }

 private:
  const Config& config_;
  Context context_;
  std::string execution_ = std::string(context_.kernels.name) + " kernels";
  Arena weights_{Arena::Pages::kHuge};
  ImageNetwork encoder_;
  Decoder decoder_;
  std::unique_ptr<ImageNetwork> patches_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const ModelFile& file, const Config& config,
                                      const Settings& settings) {
  return std::make_unique<CpuBackend>(file, config, settings);
}

}  // namespace ratchet::cpu
