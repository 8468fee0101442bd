// Where exceptions end, and become a status and a message.
#pragma once

#include <pthread.h>

#include <array>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "ratchet.h"

namespace ratchet::c {

struct Cancelled : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Of a fixed size, so that running out of memory can be reported.
inline thread_local std::array<char, 2048> last_error;

inline ratchet_status failure(ratchet_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

inline ratchet_status status_of_current_exception() try { throw; } catch (const Cancelled& error) {
  return failure(RATCHET_CANCELLED, error.what());
} catch (const std::invalid_argument& error) {
  return failure(RATCHET_ARGUMENT_ERROR, error.what());
} catch (const ImageError& error) {
  return failure(RATCHET_IMAGE_ERROR, error.what());
} catch (const ModelError& error) {
  return failure(RATCHET_MODEL_ERROR, error.what());
} catch (const BackendError& error) {
  return failure(RATCHET_BACKEND_ERROR, error.what());
} catch (const std::bad_alloc&) {
  return failure(RATCHET_OUT_OF_MEMORY, "out of memory. Use smaller images or fewer at once.");
} catch (const std::exception& error) {
  return failure(RATCHET_INTERNAL_ERROR, error.what());
} catch (...) {
  return failure(RATCHET_INTERNAL_ERROR, "the callback threw an exception, but must return.");
}

// pthread_cancel has to wait, since unwinding into a destructor or a catch-all would abort.
template <typename Call>
ratchet_status guarded(const Call& call) noexcept {
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  ratchet_status status = RATCHET_OK;
  try {
    call();
  } catch (...) {
    status = status_of_current_exception();
  }
  pthread_setcancelstate(cancel_state, &cancel_state);
  return status;
}

}  // namespace ratchet::c
