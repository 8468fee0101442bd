#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpu/buffers.h"
#include "gpu/tasks.h"

namespace ratchet::gpu {

// A dense row-major tensor in device memory, aligned to 256 bytes.
struct Binding {
  std::string name;
  uintptr_t address;
  std::string type;  // as NumPy names it
  std::vector<int64_t> shape;
};

// A task's inputs and outputs, for an executor that knows them only by name.
std::vector<Binding> bindings_of(const Task& task, const Buffers& buffers);

}  // namespace ratchet::gpu
