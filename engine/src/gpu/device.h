#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace ratchet::gpu {

struct DeviceInfo {
  std::string name;
  int architecture;     // 86 for sm_86
  int multiprocessors;  // every Orin has one name and architecture, but not one number of these
  int driver_version;   // as CUDA counts: 12060 for 12.6
  int runtime_version;
};

// Throws a BackendError that says what to do where there is no driver or no such device.
DeviceInfo describe_device(int device);

// Copies from any GPU's memory, once the work in `stream` is done. The stream is a cudaStream_t, or
// 0 for none. Throws ImageError where `address` is not memory that CUDA knows.
void copy_to_host(uintptr_t address, uintptr_t stream, std::span<std::byte> out);

}  // namespace ratchet::gpu
