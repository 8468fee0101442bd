// The emulator as tests reach it, through ctypes.
#include <string_view>

#include "cuda_runtime.h"
#include "runtime.h"

namespace {

// Each thread reads what its neighbour wrote.
__global__ void rotate(int* values, bool with_barrier) {
  __shared__ int shared[64];
  shared[threadIdx.x] = values[threadIdx.x];
  if (with_barrier) __syncthreads();
  values[threadIdx.x] = shared[(threadIdx.x + 1) % 64];
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

std::atomic<int64_t>* emulator_variable(const char* name) {
  EmulatorState& state = emulator_state();
  const std::string_view wanted = name;
  if (wanted == "device_count") return &state.device_count;
  if (wanted == "memory_limit") return &state.memory_limit;
  if (wanted == "memory_in_use") return &state.memory_in_use;
  if (wanted == "graph_launches") return &state.graph_launches;
  return wanted == "drains" ? &state.drains : nullptr;
}

int* emulator_current_device() { return &current_device(); }

int emulator_enqueue(cudaStream_t stream, bool (*work)()) {
  return emulator::enqueue(stream, work);
}

int emulator_synchronize(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaStream_t emulator_new_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, 0);
  return stream;
}

void* emulator_allocate(size_t size) {
  void* address = nullptr;
  cudaMalloc(&address, size);
  return address;
}

bool emulator_rotate(int* values, bool with_barrier) {
  return emulator::run_grid(1, 64, [&] { rotate(values, with_barrier); });
}
}
#pragma GCC visibility pop
