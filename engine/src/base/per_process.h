#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

namespace ratchet {

// How many forks separate this process from the one that first asked.
inline int fork_depth() {
  static std::atomic<int> depth{0};
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

// Holds an object that owns threads or locks, and makes a new one in a forked child. The child
// abandons the inherited object: its threads are gone and its locks may be held for ever.
template <typename T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::unique_ptr<T>()> make)
      : make_(std::move(make)), current_(new Entry{fork_depth(), make_()}) {}
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  ~PerProcess() {
    const Entry* entry = current_.load();
    if (entry->depth == fork_depth()) delete entry;
  }

  T& get() const {
    Entry* entry = current_.load(std::memory_order_acquire);
    if (entry->depth != fork_depth()) {
      auto fresh = std::make_unique<Entry>(Entry{fork_depth(), make_()});
      if (current_.compare_exchange_strong(entry, fresh.get())) entry = fresh.release();
    }
    return *entry->object;
  }

 private:
  struct Entry {
    int depth;
    std::unique_ptr<T> object;
  };

  std::function<std::unique_ptr<T>()> make_;
  mutable std::atomic<Entry*> current_;
};

}  // namespace ratchet
