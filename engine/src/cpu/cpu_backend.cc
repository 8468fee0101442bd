#include "cpu/cpu_backend.h"

#include <algorithm>

#include "cpu/decoder_state.h"
#include "cpu/image_network.h"
#include "cpu/usable_cores.h"

namespace ratchet::cpu {
namespace {

class CpuSession final : public Session {
 public:
  CpuSession(const Config& config, const Context& context, const ImageNetwork& encoder,
             const Decoder& decoder)
      : context_(context),
        encoder_(encoder),
        encoder_state_(encoder.new_state(arena_)),
        decoder_state_(context, decoder, config) {}

  void encode(int slot, int view, std::span<const float> pixels) override {
    decoder_state_.add_view(slot, view, encoder_.run(pixels, encoder_state_));
  }

  std::span<const Prediction> forward(std::span<const Row> rows, Exact exact) override {
    return decoder_state_.forward(rows, exact);
  }

  void copy_slot(int from, int to, Range positions) override {
    decoder_state_.copy_slot(from, to, positions);
  }

  // Beyond this many, arithmetic and not memory sets the pace.
  int cheap_rows() const override { return 8; }

  std::string execution() const override { return std::string(context_.kernels.name) + " kernels"; }

 private:
  Arena arena_{Arena::Pages::kHuge};
  const Context& context_;
  const ImageNetwork& encoder_;
  ImageNetwork::State encoder_state_;
  DecoderState decoder_state_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const ModelFile& file, const Config& config, const Settings& settings)
      : config_(config),
        context_{settings.kernels, ThreadPool(settings.threads)},
        encoder_(context_, config.encoder, file, settings.precision, weights_),
        decoder_(context_, file, settings.precision, settings.fold_attention, weights_) {}

  std::unique_ptr<Session> new_session() const override {
    return std::make_unique<CpuSession>(config_, context_, encoder_, decoder_);
  }

  int concurrency() const override { return std::max(context_.pool.size(), usable_cores()); }

 private:
  const Config& config_;
  Context context_;
  Arena weights_{Arena::Pages::kHuge};
  ImageNetwork encoder_;
  Decoder decoder_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const ModelFile& file, const Config& config,
                                      const Settings& settings) {
  return std::make_unique<CpuBackend>(file, config, settings);
}

}  // namespace ratchet::cpu
