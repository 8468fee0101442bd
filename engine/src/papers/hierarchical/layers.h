// The small layers that a hierarchical model runs once for each study. They are always on the
// calling thread of the host, so that every back end decides alike.
#pragma once

#include <span>
#include <vector>

#include "cpu/context.h"
#include "cpu/dense_matrix.h"
#include "cpu/packed_matrix.h"

namespace ratchet::hierarchical {

using Rows = cpu::DenseMatrix;

// What a layer is made with. The arena must outlive the layer.
struct Materials {
  const cpu::Kernels& kernels;
  Precision precision;  // fp32 or fp16
  cpu::Arena& arena;
};

class Dense {
 public:
  Dense(const Materials& materials, std::initializer_list<Linear> parts);
  Rows operator()(const Rows& input, Activation activation = kNoActivation) const;

 private:
  cpu::PackedMatrix matrix_;
};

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

Rows as_rows(std::span<const float> values, int columns);
Rows tanh_of(Rows rows);
// One row for each matrix: the mean of its rows.
Rows means_of(std::span<const Rows> matrices);
float sigmoid(float logit);

// A comparison with NaN is false, which would pass for a decision.
void require_finite(std::span<const float> values, const char* network);

}  // namespace ratchet::hierarchical
