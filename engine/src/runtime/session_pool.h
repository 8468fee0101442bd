#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/backend.h"

namespace ratchet {

// Lends sessions, so that a request allocates no buffers and memory stays bounded under load.
class SessionPool {
 public:
  using Lease = std::unique_ptr<Session, std::function<void(Session*)>>;

  // A stream keeps its session for as long as its reader likes. If streams counted against the
  // capacity, a thread that opened too many would wait for itself.
  enum class Admission : uint8_t { kWaitForTurn, kImmediate };

  explicit SessionPool(const Backend& backend);

  // The lease must end before the pool does.
  Lease acquire(Admission admission);

 private:
  void release(std::unique_ptr<Session> session, size_t turns);

  const Backend& backend_;
  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable turn_ended_;
  size_t turns_taken_ = 0;
  std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace ratchet
