#pragma once

#include <atomic>
#include <cstdint>

// What tests may set and read.
struct EmulatorState {
  std::atomic<int64_t> device_count{1};
  std::atomic<int64_t> multiprocessors{16};
  std::atomic<int64_t> memory_limit{INT64_MAX};
  std::atomic<int64_t> memory_in_use{0};
  std::atomic<int64_t> graph_launches{0};
  std::atomic<int64_t> tile_products{0};  // on tensor cores
  std::atomic<int64_t> drains{0};         // waits after which the device had nothing left to do
  // A copy to the device that starts with these 32 bits arrives as zeros.
  std::atomic<int64_t> lost_upload{-1};
};

EmulatorState& emulator_state();

// The device that is current on this thread, or -1.
int& current_device();
