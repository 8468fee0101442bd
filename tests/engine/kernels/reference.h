// What the kernels' tests share. Each test runs every table that this processor has, at sizes that
// fill no vector or panel evenly, against plain loops in double precision.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <random>
#include <span>
#include <vector>

#include "cpu/dense_matrix.h"
#include "cpu/kernels/dispatch.h"

namespace ratchet::cpu {

// A test is given fresh values, but the same ones in every run.
class Noise {
 public:
  std::vector<float> values(size_t count) {
    std::vector<float> drawn(count);
    for (float& value : drawn) value = between_(generator_);
    return drawn;
  }

  DenseMatrix matrix(int rows, int columns) {
    DenseMatrix drawn(rows, columns);
    std::ranges::copy(values(drawn.values().size()), drawn.row(0));
    return drawn;
  }

 private:
  std::mt19937 generator_{0};  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<float> between_{-1, 1};
};

template <typename Test>
void for_each_table(const Test& test) {
  for (const Kernels* kernels : supported_kernels()) {
    INFO(doctest::String(kernels->name));
    Noise noise;
    test(*kernels, noise);
  }
}

inline double dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

inline double activated(double value, Activation activation) {
  return value < 0 ? value * activation.negative_slope : value;
}

// NaN if any difference is.
inline double largest_error(std::span<const float> actual, std::span<const double> expected) {
  REQUIRE(actual.size() == expected.size());
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (std::isnan(error)) return error;
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace ratchet::cpu
