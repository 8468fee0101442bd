#include "runtime/session_pool.h"

#include <utility>

namespace ratchet {

SessionPool::SessionPool(const Backend& backend, size_t capacity)
    : backend_(backend), capacity_(capacity) {
  idle_.reserve(capacity);
  idle_.push_back(backend.new_session());
}

SessionPool::Lease SessionPool::acquire(Admission admission) {
  const size_t turns = admission == Admission::kWaitForTurn ? 1 : 0;
  std::unique_lock lock(mutex_);
  turn_ended_.wait(lock, [&] { return turns_taken_ + turns <= capacity_; });
  if (idle_.empty()) idle_.push_back(backend_.new_session());
  Lease lease(idle_.back().release(), [this, turns](Session* session) {
    release(std::unique_ptr<Session>(session), turns);
  });
  idle_.pop_back();
  turns_taken_ += turns;
  return lease;
}

void SessionPool::release(std::unique_ptr<Session> session, size_t turns) {
  const std::scoped_lock lock(mutex_);
  if (idle_.size() < capacity_) idle_.push_back(std::move(session));
  turns_taken_ -= turns;
  turn_ended_.notify_one();
}

}  // namespace ratchet
