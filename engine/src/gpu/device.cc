#include "gpu/device.h"

#include "base/error.h"
#include "gpu/cuda.h"

namespace ratchet::gpu {

DeviceInfo describe_device(int device) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "find a GPU");
  if (device >= count) {
    fail<BackendError>("there is no GPU ", device, ": this process sees ", count,
                       ", counted from 0. Choose another device.");
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "query the GPU");
  DeviceInfo info{.name = properties.name,
                  .architecture = properties.major * 10 + properties.minor,
                  .multiprocessors = properties.multiProcessorCount,
                  .driver_version = 0,
                  .runtime_version = CUDART_VERSION};
  check(cudaDriverGetVersion(&info.driver_version), "query the driver");
  return info;
}

// NOLINTBEGIN(performance-no-int-to-ptr): __cuda_array_interface__ gives both as integers
void copy_to_host(uintptr_t address, uintptr_t stream, std::span<std::byte> out) {
  const auto* source = reinterpret_cast<const void*>(address);
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, source), "look up an image on the GPU");
  if (attributes.type == cudaMemoryTypeUnregistered) {
    fail<ImageError>("points to memory that is not on a GPU, or has been freed.");
  }
  const DeviceScope scope(attributes.device);
  if (stream != 0) {
    check(cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(stream)), "wait for an image");
  }
  check(cudaMemcpy(out.data(), source, out.size(), cudaMemcpyDefault),
        "copy an image from the GPU");
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace ratchet::gpu
