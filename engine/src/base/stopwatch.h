#pragma once

#include <chrono>

namespace ratchet {

class Stopwatch {
 public:
  // Milliseconds since construction or the last lap.
  double lap() {
    const Clock::time_point previous = last_;
    last_ = Clock::now();
    return std::chrono::duration<double, std::milli>(last_ - previous).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

}  // namespace ratchet
