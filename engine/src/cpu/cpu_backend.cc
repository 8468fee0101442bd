#include "cpu/cpu_backend.h"

#include <algorithm>

#include "cpu/decoder.h"
#include "cpu/image_network.h"
#include "cpu/usable_cores.h"

namespace ratchet::cpu {
namespace {

class CpuSession final : public Session {
 public:
  CpuSession(const Config& config, const Context& context, const ImageNetwork& encoder,
             const Decoder& decoder)
      : Session(config),
        context_(context),
        encoder_(encoder),
        encoder_state_(encoder.new_state(arena_)),
        decoder_state_(context, decoder, config) {}

  void encode(int slot, std::span<const float> pixels) override {
    decoder_state_.start(slot, encoder_.run(pixels, encoder_state_));
  }

  std::span<const Prediction> forward(std::span<const Row> rows) override {
    return decoder_state_.forward(rows);
  }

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
  CpuBackend(const ModelFile& file, const Config& config, Precision precision,
             const Kernels& kernels, int threads)
      : config_(config),
        context_{kernels, ThreadPool(threads)},
        encoder_(context_, config.encoder, file, precision, weights_),
        decoder_(file, precision, weights_) {}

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
                                      Precision precision, const Kernels& kernels, int threads) {
  return std::make_unique<CpuBackend>(file, config, precision, kernels, threads);
}

}  // namespace ratchet::cpu
