// The parts of ratchet_trt._engine, whose signatures python/ratchet_trt/_engine.pyi gives.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <array>
#include <vector>

#include "gil.h"

namespace ratchet {

namespace py = pybind11;
using py::literals::operator""_a;  // NOLINT(misc-unused-using-decls)
using WithoutGil = py::call_guard<GilRelease>;

template <typename T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(std::ssize(values), values.data());
}

// A getter that gives an enum's value as one of `names`, which are in the enum's order.
template <typename Owner, typename Enum, typename... Names>
auto named(Enum Owner::* field, const Names*... names) {
  return [field, all = std::array{names...}](const Owner& owner) {
    return all.at(static_cast<size_t>(owner.*field));
  };
}

void bind_config(py::module_& module);
void bind_report(py::module_& module);

}  // namespace ratchet
