#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

namespace ratchet {

// Like pybind11's gil_scoped_release, but safe in a daemon thread. Once the interpreter is exiting,
// Python ends a thread that asks for the GIL by unwinding it, and out of a destructor that aborts
// the process. Here the thread sleeps instead, as it does from Python 3.14 on.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace ratchet
