// Loads and conversions. An overflow becomes a NaN, which every operation here passes on, so that
// it reaches the logits and is reported.
#pragma once

#include <cuda_fp16.h>

#include <cmath>
#include <type_traits>

#include "base/half.h"
#include "cuda/layout.h"
#include "gpu/launch.h"

namespace ratchet::cuda {

using gpu::kWarpSize;
using gpu::kWholeWarp;

inline constexpr int kThreads = 256;  // in every block

inline __device__ int thread_index() { return static_cast<int>(threadIdx.x); }
inline __device__ int block_index() { return static_cast<int>(blockIdx.x); }

// Moves with 16-byte instructions.
template <typename T>
struct alignas(16) Pack {
  T at[kPack];
};

template <typename T>
__device__ Pack<T> load(const T* address) {
  return *reinterpret_cast<const Pack<T>*>(address);
}

template <typename T>
__device__ void store(const Pack<T>& values, T* address) {
  *reinterpret_cast<Pack<T>*>(address) = values;
}

inline __device__ float widen(float value) { return value; }
inline __device__ float widen(__half value) { return __half2float(value); }

// Not an infinity, which a ReLU or a softmax could turn into a zero.
template <typename T>
__device__ T narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return __float2half(fabsf(value) <= Half::kMax ? value : NAN);
  }
}

template <typename T>
__device__ Pack<T> narrow(const Pack<float>& values) {
  Pack<T> narrowed;
  for (int i = 0; i < kPack; ++i) narrowed.at[i] = narrow<T>(values.at[i]);
  return narrowed;
}

// A slope of 0 makes a ReLU, and one of 1 changes nothing.
inline __device__ float activate(float value, Activation activation) {
  return value < 0 ? value * activation.negative_slope : value;
}

// Over each `kLanes` neighbouring threads, which all get the result. The whole warp must call it.
template <int kLanes>
__device__ float sum_across(float value) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

}  // namespace ratchet::cuda
