#include "cpu/dense_layer.h"

#include <algorithm>

#include "base/error.h"

namespace ratchet {

Dense::Dense(const Materials& materials, std::initializer_list<Linear> parts)
    : matrix_(materials.kernels, parts, materials.precision, materials.arena) {}

Rows Dense::operator()(const Rows& input, Activation activation) const {
  Rows output(input.rows(), matrix_.outputs());
  matrix_.multiply({input.row(0), input.columns(), input.rows()},
                   {output.row(0), output.columns(), activation}, {0, matrix_.panels()});
  return output;
}

Rows as_rows(std::span<const float> values, int columns) {
  Rows rows(static_cast<int>(values.size() / columns), columns);
  std::ranges::copy(values, rows.row(0));
  return rows;
}

void require_finite(std::span<const float> values, const char* network) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail<ModelError>(network, " overflowed. Use precision fp32, or convert the checkpoint again.");
  }
}

}  // namespace ratchet
