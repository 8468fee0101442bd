#include "runtime/session_pool.h"

#include <utility>

namespace ratchet {

SessionPool::SessionPool(const Backend& backend)
    : backend_(backend), capacity_(backend.concurrency()) {
  idle_.reserve(capacity_);
  for (int i = 0; i < backend.sessions_at_load(); ++i) idle_.push_back(backend.new_session());
}

// Sessions are made and destroyed outside the lock: that is slow, and may call back into the host.
SessionPool::Lease SessionPool::acquire(Admission admission) {
  const size_t turns = admission == Admission::kWaitForTurn ? 1 : 0;
  std::unique_ptr<Session> session;
  {
    std::unique_lock lock(mutex_);
    turn_ended_.wait(lock, [&] { return turns_taken_ + turns <= capacity_; });
    turns_taken_ += turns;
    if (!idle_.empty()) {
      session = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  try {
    if (!session) session = backend_.new_session();
  } catch (...) {
    release(nullptr, turns);
    throw;
  }
  return {session.release(),
          [this, turns](Session* lent) { release(std::unique_ptr<Session>(lent), turns); }};
}

void SessionPool::release(std::unique_ptr<Session> session, size_t turns) {
  const std::scoped_lock lock(mutex_);
  if (session && idle_.size() < capacity_) idle_.push_back(std::move(session));
  turns_taken_ -= turns;
  turn_ended_.notify_one();
}

}  // namespace ratchet
