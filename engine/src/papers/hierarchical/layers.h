// The small layers that a hierarchical model runs once for each study.
#pragma once

#include <span>
#include <vector>

#include "cpu/dense_layer.h"

namespace ratchet::hierarchical {

// Every row attends to every row.
class SelfAttention {
 public:
  SelfAttention(const Materials& materials, const SublayerWeights& weights, int heads);
  Rows operator()(const Rows& input) const;

 private:
  const cpu::Kernels& kernels_;
  int heads_;
  Dense input_;  // queries, keys and values
  Dense output_;
};

class FeedForward {
 public:
  FeedForward(const Materials& materials, const SublayerWeights& weights)
      : up_(materials, {weights.input}), down_(materials, {weights.output}) {}
  Rows operator()(const Rows& rows) const { return down_(up_(rows, kRelu)); }

 private:
  Dense up_;
  Dense down_;
};

// Adds what `Update` makes of the rows to them, and normalises the sums.
template <typename Update>
class Residual {
 public:
  Residual(const Materials& materials, const SublayerWeights& weights, const DecoderConfig& sizes,
           auto... more)
      : kernels_(materials.kernels),
        update_(materials, weights, more...),
        norm_(cpu::copy_to(materials.arena, weights.norm)),
        epsilon_(sizes.layer_norm_epsilon) {}

  Rows operator()(Rows rows) const {
    const Rows update = update_(rows);
    for (int row = 0; row < rows.rows(); ++row) {
      kernels_.add_and_normalize(rows.row(row), update.row(row), norm_.scale.data(),
                                 norm_.shift.data(), rows.columns(), epsilon_);
    }
    return rows;
  }

 private:
  const cpu::Kernels& kernels_;
  Update update_;
  ScaleShift norm_;
  float epsilon_;
};

Rows tanh_of(Rows rows);
// One row for each matrix: the mean of its rows.
Rows means_of(std::span<const Rows> matrices);

}  // namespace ratchet::hierarchical
