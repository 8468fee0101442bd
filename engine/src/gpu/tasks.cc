#include "gpu/tasks.h"

#include "base/error.h"

namespace ratchet::gpu {

std::vector<Task> tasks_of(const Config& config) {
  std::vector<Task> tasks;
  for (int index = 0; index < std::ssize(config.networks); ++index) {
    const NetworkConfig& network = config.networks[index];
    if (config.makes_a_memory(index)) continue;
    tasks.push_back({network.name, Task::Kind::kRun, index, network.batch});
  }
  for (int index = 0; index < std::ssize(config.decoder.memories); ++index) {
    const MemoryConfig& memory = config.decoder.memories[index];
    if (memory.origin == Origin::kHost) {
      tasks.push_back({memory.name, Task::Kind::kStore, index, 1});
    } else if (memory.origin == Origin::kNetwork) {
      const std::string& name = config.networks[memory.maker].name;
      tasks.push_back({name, Task::Kind::kStore, index, 1});
      tasks.push_back({"batch-" + name, Task::Kind::kStore, index, kEncoderBatch});
    }
  }
  for (int index = 0; index < std::ssize(config.decoder.stacks); ++index) {
    const std::string prefix = index == 0 ? "" : config.decoder.stacks[index].name + "-";
    for (const int batch : kStepBatchSizes) {
      tasks.push_back({concat(prefix, "step-", batch), Task::Kind::kStep, index, batch});
    }
  }
  return tasks;
}

}  // namespace ratchet::gpu
