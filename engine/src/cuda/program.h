#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "base/half.h"
#include "gpu/cuda.h"
#include "gpu/executor.h"

namespace ratchet::cuda {

// A task as a list of kernel launches, with the memory that they pass between them.
class Program final : public gpu::BoundTask {
 public:
  Program(bool half, cudaStream_t stream, bool has_new_kernels)
      : half_(half), has_new_kernels_(has_new_kernels), stream_(stream) {}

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

  bool needs_first_run() const override { return has_new_kernels_; }
  bool can_capture(uintptr_t /*stream*/) override { return true; }

  bool enqueue(uintptr_t /*stream*/) override {
    for (const auto& launch : launches_) launch();
    return true;
  }

 private:
  bool half_;
  bool has_new_kernels_;
  cudaStream_t stream_;  // the session's only one
  std::vector<gpu::DeviceArray<std::byte>> arrays_;
  std::vector<std::function<void()>> launches_;
};

}  // namespace ratchet::cuda
