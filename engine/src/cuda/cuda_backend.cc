#include "cuda/cuda_backend.h"

#include "base/error.h"
#include "cuda/decoder.h"
#include "cuda/encoder.h"
#include "gpu/device.h"
#include "gpu/gpu_backend.h"

namespace ratchet::cuda {
namespace {

class Kernels final : public gpu::Networks {
 public:
  Kernels(const ModelFile& file, const Config& config, Precision precision) try
      : weights_(precision),
        encoder_(config, file.weights, weights_),
        decoder_(config, file.weights, weights_) {
    file.container.file().release_pages();
  } catch (const ModelError& error) {
    throw BackendError(error.what());  // a weight is beyond fp16, but the CPU may still run it
  }

  std::unique_ptr<gpu::BoundNetwork> bind(gpu::Network /*network*/,
                                          const gpu::Buffers& buffers) const override {
    auto program = std::make_unique<Program>(weights_.half(), buffers.stream());
    encoder_.write(*program, buffers);
    return program;
  }

  std::unique_ptr<gpu::BoundNetwork> bind_step(const gpu::Buffers& buffers,
                                               int batch) const override {
    auto program = std::make_unique<Program>(weights_.half(), buffers.stream());
    decoder_.write(*program, buffers, batch);
    return program;
  }

  bool takes_any_rows() const override { return true; }

 private:
  DeviceWeights weights_;
  Encoder encoder_;
  Decoder decoder_;
};

}  // namespace

Accelerator accelerator(int device) {
  gpu::describe_device(device);
  return {[device](const ModelFile& file, const Config& config, Precision precision) {
    if (config.hierarchy) fail<BackendError>("the cuda back end runs no hierarchical model.");
    // The caches hold heads as the kernels pad them.
    Config padded = config;
    padded.decoder.head_width = round_up(config.decoder.head_width, kPack);
    return gpu::make_backend(std::move(padded), precision, device,
                             [&] { return std::make_unique<Kernels>(file, config, precision); });
  }};
}

}  // namespace ratchet::cuda
