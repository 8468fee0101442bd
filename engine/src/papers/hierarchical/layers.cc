#include "papers/hierarchical/layers.h"

#include <algorithm>
#include <cmath>

namespace ratchet::hierarchical {

SelfAttention::SelfAttention(const Materials& materials, const SublayerWeights& weights, int heads)
    : kernels_(materials.kernels),
      heads_(heads),
      input_(materials, {weights.input, weights.key, weights.value}),
      output_(materials, {weights.output}) {}

Rows SelfAttention::operator()(const Rows& input) const {
  const Rows projected = input_(input);
  const int count = input.rows();
  const int width = projected.columns() / 3 / heads_;
  Rows attended(count, heads_ * width);
  Rows keys(count, width);
  Rows values(count, width);
  const std::vector<float> no_mask(count);
  std::vector<float> weights(count);
  for (ptrdiff_t head = 0; head < heads_; ++head) {
    const auto part = [&](int row, ptrdiff_t which) {
      return projected.row(row) + (which * heads_ + head) * width;
    };
    for (int row = 0; row < count; ++row) {
      std::copy_n(part(row, 1), width, keys.row(row));
      std::copy_n(part(row, 2), width, values.row(row));
    }
    for (int row = 0; row < count; ++row) {
      kernels_.attend_fp32({.vector = part(row, 0),
                            .mask = no_mask.data(),
                            .positions = count,
                            .score_scale = 1 / std::sqrt(static_cast<float>(width)),
                            .weights = weights.data(),
                            .output = attended.row(row) + head * width},
                           {keys.row(0), values.row(0), nullptr, nullptr, keys.row(0), width});
    }
  }
  return output_(attended);
}

Rows tanh_of(Rows rows) {
  // Several times as fast as std::tanh, and its error is as small beside 1.
  for (float& value : rows.values()) value = 2 * sigmoid(2 * value) - 1;
  return rows;
}

Rows means_of(std::span<const Rows> matrices) {
  Rows means(static_cast<int>(matrices.size()), matrices[0].columns());
  for (int index = 0; index < means.rows(); ++index) {
    const Rows& matrix = matrices[index];
    const std::span<float> mean(means.row(index), means.columns());
    for (int row = 0; row < matrix.rows(); ++row) {
      for (size_t i = 0; i < mean.size(); ++i) mean[i] += matrix.row(row)[i];
    }
    for (float& value : mean) value /= static_cast<float>(matrix.rows());
  }
  return means;
}

}  // namespace ratchet::hierarchical
