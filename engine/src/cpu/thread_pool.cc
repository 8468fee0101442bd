#include "cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/error.h"
#include "cpu/cache_line.h"

namespace ratchet::cpu {
namespace {

// Longer than any gap between the jobs of one report, and too short to notice after it.
constexpr std::chrono::microseconds kSpinBeforeSleep{300};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// A few microseconds of polling. Between two of these, a waiter offers its core to other threads.
template <typename Condition>
bool poll(const Condition& condition) {
  for (int i = 0; i < 256; ++i) {
    if (condition()) return true;
    relax();
  }
  return false;
}

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : claims_(threads) {
    try {
      for (int slice = 1; slice < threads; ++slice) workers_.emplace_back(&Crew::work, this, slice);
    } catch (const std::system_error& error) {
      stop();
      fail<BackendError>("cannot start ", threads, " threads: ", error.what(), ". Ask for fewer.");
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { stop(); }

  // Returns false, having done nothing, while another caller has the crew.
  bool try_run(Function function, const void* job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    function_ = function;
    job_ = job;
    const uint64_t round = announce();
    function(job, {0, slices()});
    for (int slice = 1; slice < slices(); ++slice) run_if_unclaimed(slice, round);
    for (int slice = 1; slice < slices(); ++slice) {
      const auto done = [&] {
        return claims_[slice].finished.load(std::memory_order_acquire) == round;
      };
      while (!poll(done)) std::this_thread::yield();
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // The last round in which one slice was started, and in which it was finished.
  struct alignas(kCacheLine) Claim {
    std::atomic<uint64_t> started{0};
    std::atomic<uint64_t> finished{0};
  };

  int slices() const { return static_cast<int>(claims_.size()); }

  uint64_t announce() {
    const uint64_t round = ++round_;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(mutex_);
      wake_.notify_all();
    }
    return round;
  }

  // A worker that saw an old round fails to claim, and so never reads a job that has ended.
  void run_if_unclaimed(int slice, uint64_t round) {
    Claim& claim = claims_[slice];
    uint64_t previous = round - 1;
    if (claim.started.load(std::memory_order_relaxed) != previous ||
        !claim.started.compare_exchange_strong(previous, round)) {
      return;
    }
    function_(job_, {slice, slices()});
    claim.finished.store(round, std::memory_order_release);
  }

  uint64_t await_round_after(uint64_t seen) {
    const auto announced = [&] { return round_ != seen || stopping_; };
    if (poll(announced)) return round_;
    const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
    while (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
      if (poll(announced)) return round_;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, announced);
    --sleepers_;
    return round_;
  }

  void work(int slice) {
    for (uint64_t round = await_round_after(0); !stopping_; round = await_round_after(round)) {
      run_if_unclaimed(slice, round);
    }
  }

  void stop() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  // Workers poll this line, and find the job in it.
  alignas(kCacheLine) std::atomic<uint64_t> round_{0};
  Function function_ = nullptr;
  const void* job_ = nullptr;
  std::atomic<bool> stopping_{false};
  std::vector<Claim> claims_;

  alignas(kCacheLine) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

ThreadPool::ThreadPool(int threads)
    : threads_(threads), crew_([threads] { return std::make_unique<Crew>(threads); }) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run_erased(Function function, const void* job) const {
  if (threads_ > 1 && crew_.get().try_run(function, job)) return;
  for (int slice = 0; slice < threads_; ++slice) function(job, {slice, threads_});
}

}  // namespace ratchet::cpu
