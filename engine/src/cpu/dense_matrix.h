#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/range.h"
#include "model/weights.h"

namespace ratchet::cpu {

// A row-major fp32 matrix that owns its values, for work that is not done for each token.
class DenseMatrix {
 public:
  DenseMatrix(int rows, int columns)
      : rows_(rows), columns_(columns), values_(static_cast<size_t>(rows) * columns) {}

  // The values that `precision` gives `source`. Starting from these makes a model the same whether
  // it was narrowed on saving or on loading.
  static DenseMatrix rounded(const Matrix& source, Precision precision);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  float* row(ptrdiff_t index) { return values_.data() + index * columns_; }
  const float* row(ptrdiff_t index) const { return values_.data() + index * columns_; }
  std::span<float> values() { return values_; }
  std::span<const float> values() const { return values_; }

  // Some of the rows, as columns.
  DenseMatrix transposed(Range rows) const;

  Matrix view() const;

 private:
  int rows_;
  int columns_;
  std::vector<float> values_;
};

}  // namespace ratchet::cpu
