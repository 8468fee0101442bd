// A small layer that runs once for each study. It is always on the calling thread of the host, so
// that every back end decides alike.
#pragma once

#include <cmath>
#include <span>

#include "cpu/context.h"
#include "cpu/dense_matrix.h"
#include "cpu/packed_matrix.h"

namespace ratchet {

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

Rows as_rows(std::span<const float> values, int columns);

inline float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

// A comparison with NaN is false, which would pass for a decision.
void require_finite(std::span<const float> values, const char* network);

}  // namespace ratchet
