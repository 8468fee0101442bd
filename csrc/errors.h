// Turns the engine's exceptions into those of ratchet_trt.errors.
#pragma once

#include <pybind11/pybind11.h>

#include "base/error.h"

namespace ratchet {

inline void set_python_error(const char* name, const std::exception& error) {
  // A message may quote a path or a damaged file, which need not be UTF-8.
  const pybind11::object message =
      pybind11::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  pybind11::set_error(pybind11::module_::import("ratchet_trt.errors").attr(name), message);
}

inline void translate_error(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const ImageError& error) {
    set_python_error("ImageError", error);
  } catch (const ModelError& error) {
    set_python_error("ModelError", error);
  } catch (const BackendError& error) {
    set_python_error("BackendError", error);
  }
}

}  // namespace ratchet
