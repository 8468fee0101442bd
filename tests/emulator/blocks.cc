// Runs a kernel's threads as fibers. Each runs until it returns or has to wait, and the order
// reverses from launch to launch, so a kernel that leans on one order gives two results.
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cuda_runtime.h"

namespace {

constexpr size_t kWarpSize = 32;
constexpr size_t kStackSize = size_t{64} << 10;

enum class State : uint8_t { kReady, kAtBarrier, kAtShuffle, kReturned };

struct Fiber {
  ucontext_t context{};
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackSize);
  State state = State::kReady;
  unsigned mask = 0;
  unsigned distance = 0;
  uint32_t value = 0;
};

struct Machine {
  std::mutex mutex;
  std::vector<Fiber> fibers = std::vector<Fiber>(1024);
  ucontext_t scheduler{};
  std::function<void()> kernel;
  bool reversed = false;
};

Machine& machine() {
  static Machine instance;
  return instance;
}

Fiber& current() { return machine().fibers[threadIdx.x]; }

void suspend(State state) {
  current().state = state;
  swapcontext(&current().context, &machine().scheduler);
}

void start_fiber() {
  machine().kernel();
  suspend(State::kReturned);
}

// Completes a shuffle once every lane in its mask has arrived.
bool release_shuffle(std::span<Fiber> warp) {
  unsigned arrived = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    arrived |= static_cast<unsigned>(warp[lane].state == State::kAtShuffle) << lane;
  }
  if (arrived == 0 || warp[std::countr_zero(arrived)].mask != arrived) return false;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    if (warp[lane].state != State::kAtShuffle) continue;
    const size_t source = lane + warp[lane].distance;
    if (source < warp.size()) warp[lane].value = warp[source].value;  // else it keeps its own
    warp[lane].state = State::kReady;
  }
  return true;
}

// One warp goes as far as it can before the next one starts, as may happen on a GPU.
void run_warp(std::span<Fiber> block, size_t first) {
  const std::span<Fiber> warp = block.subspan(first, std::min(kWarpSize, block.size() - first));
  do {
    for (size_t i = 0; i < warp.size(); ++i) {
      threadIdx.x = first + (machine().reversed ? warp.size() - 1 - i : i);
      if (current().state == State::kReady) swapcontext(&machine().scheduler, &current().context);
    }
  } while (release_shuffle(warp));
}

bool run_block(std::span<Fiber> block) {
  for (Fiber& fiber : block) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackSize};
    makecontext(&fiber.context, start_fiber, 0);
    fiber.state = State::kReady;
  }
  const size_t warps = (block.size() + kWarpSize - 1) / kWarpSize;
  const auto all_are = [&](State state) {
    return std::ranges::count(block, state, &Fiber::state) == std::ssize(block);
  };
  while (true) {
    for (size_t i = 0; i < warps; ++i) {
      run_warp(block, (machine().reversed ? warps - 1 - i : i) * kWarpSize);
    }
    if (!all_are(State::kAtBarrier)) return all_are(State::kReturned);
    for (Fiber& fiber : block) fiber.state = State::kReady;
  }
}

}  // namespace

void __syncthreads() { suspend(State::kAtBarrier); }

uint32_t emulator::shuffle_down(unsigned mask, uint32_t value, unsigned distance) {
  current().mask = mask;
  current().value = value;
  current().distance = distance;
  suspend(State::kAtShuffle);
  return current().value;
}

bool emulator::run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  const std::scoped_lock lock(machine().mutex);
  machine().kernel = kernel;
  machine().reversed = !machine().reversed;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    if (!run_block(std::span(machine().fibers).first(threads))) return false;
  }
  return true;
}
