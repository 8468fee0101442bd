#include "cpu/embedding.h"

#include <span>
#include <vector>

namespace ratchet::cpu {
namespace {

Matrix copy_in(Precision precision, const Matrix& source, Arena& arena) {
  const size_t width = source.columns;
  std::vector<float> scratch(width);
  Matrix copy{.name = {},
              .type = source.type,
              .rows = source.rows,
              .columns = source.columns,
              .values = nullptr,
              .row_scales = nullptr};
  const auto fill = [&]<typename Weight>(DataType type, Weight* values) {
    auto* scales = arena.allocate<float>(source.rows);
    for (int row = 0; row < source.rows; ++row) {
      scales[row] = source.read_row(row, std::span(values + row * width, width), scratch);
    }
    copy.type = type;
    copy.values = values;
    copy.row_scales = scales;
  };
  const size_t size = source.rows * width;
  if (precision == Precision::kFp32) fill(DataType::kFloat32, arena.allocate<float>(size));
  if (precision == Precision::kFp16) fill(DataType::kFloat16, arena.allocate<Half>(size));
  if (precision == Precision::kInt8) fill(DataType::kInt8, arena.allocate<int8_t>(size));
  return copy;
}

}  // namespace

Embedding::Embedding(const Weights& weights, float scale, Precision precision, Arena& arena)
    : table_(copy_in(precision, weights.embedding, arena)),
      positions_(arena.copy(weights.positions)),
      scale_(scale) {}

void Embedding::embed(int token, int position, float* out) const {
  const size_t width = table_.columns;
  table_.read_row(token, std::span(out, width));
  const float* code = positions_ + position * width;
  for (size_t i = 0; i < width; ++i) out[i] = out[i] * scale_ + code[i];
}

}  // namespace ratchet::cpu
