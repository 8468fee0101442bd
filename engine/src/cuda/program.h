#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "base/half.h"
#include "gpu/cuda.h"
#include "gpu/networks.h"

namespace ratchet::cuda {

// A network as a list of kernel launches, with the memory that they pass between them.
class Program final : public gpu::BoundNetwork {
 public:
  Program(bool half, cudaStream_t stream) : half_(half), stream_(stream) {}

  // Zeroed, and so the padding stays.
  template <typename T>
  T* allocate(size_t count) {
    return reinterpret_cast<T*>(
        arrays_.emplace_back(gpu::new_array<std::byte>(count * sizeof(T), stream_)).get());
  }

  size_t narrow_bytes() const { return half_ ? sizeof(Half) : sizeof(float); }

  template <typename Job>
  void add(const Job& job) {
    launches_.emplace_back([this, job] { launch(job, half_, stream_); });
  }

  bool can_capture(uintptr_t /*stream*/) override { return true; }

  bool enqueue(uintptr_t /*stream*/) override {
    for (const auto& launch : launches_) launch();
    return true;
  }

 private:
  bool half_;
  cudaStream_t stream_;  // the session's only one
  std::vector<gpu::DeviceArray<std::byte>> arrays_;
  std::vector<std::function<void()>> launches_;
};

}  // namespace ratchet::cuda
