#include <array>
#include <numbers>
#include <numeric>

#include "reference.h"

namespace ratchet::cpu {
namespace {

constexpr std::array kCounts = {1, 3, 16, 37, 131};
constexpr float kUntouched = 99;  // after an output, where a kernel must not write

template <typename Test>
void for_each_count(const Test& test) {
  for_each_table([&](const Kernels& kernels, Noise& noise) {
    for (const int count : kCounts) {
      CAPTURE(count);
      test(kernels, noise, count);
    }
  });
}

void check_rounding(std::span<const float> values, std::span<const int16_t> whole, float step) {
  std::vector<double> restored;
  for (const int16_t number : whole) restored.push_back(static_cast<double>(number) * step);
  CHECK(largest_error(values, restored) <= 0.51 * step);
}

}  // namespace

TEST_CASE("gelu") {
  for_each_count([](const Kernels& kernels, Noise& noise, int count) {
    std::vector<float> values = noise.values(count);
    std::vector<double> expected(count);
    for (int i = 0; i < count; ++i) {
      values[i] *= static_cast<float>(1 + i % 20);
      expected[i] = values[i] * (1 + std::erf(values[i] / std::numbers::sqrt2)) / 2;
    }
    values.push_back(kUntouched);
    kernels.gelu(values.data(), count);
    CHECK(largest_error(std::span(values).first(count), expected) < 1e-5);
    CHECK(values.back() == kUntouched);
    values[0] = -INFINITY;  // an overflow must not become a zero
    kernels.gelu(values.data(), count);
    CHECK(std::isnan(values[0]));
  });
}

TEST_CASE("round") {
  for_each_count([](const Kernels& kernels, Noise& noise, int count) {
    std::vector<float> values = noise.values(count);
    std::vector<int16_t> whole(count);
    check_rounding(values, whole, kernels.round(values.data(), count, 1000, whole.data()));
    CHECK(std::max(+std::ranges::max(whole), -std::ranges::min(whole)) == 1000);
    values.back() = INFINITY;
    CHECK(std::isnan(kernels.round(values.data(), count, 1000, whole.data())));
  });
}

TEST_CASE("round_by_length") {
  for_each_count([](const Kernels& kernels, Noise& noise, int count) {
    const std::vector<float> values = noise.values(count);
    std::vector<int16_t> whole(count);
    check_rounding(values, whole, kernels.round_by_length(values.data(), count, whole.data()));
    const double squares = std::inner_product(whole.begin(), whole.end(), whole.begin(), 0.0);
    CHECK(squares < 0x1p30);
    CHECK(squares > 0.98 * 0x1p30);
  });
}

TEST_CASE("preactivate") {
  for_each_count([](const Kernels& kernels, Noise& noise, int count) {
    const DenseMatrix in = noise.matrix(3, count);
    std::vector<float> out(count + 1, kUntouched);
    std::vector<double> expected(count + 1, kUntouched);
    for (int i = 0; i < count; ++i) {
      expected[i] = activated(1.0 * in.row(0)[i] * in.row(1)[i] + in.row(2)[i], kRelu);
    }
    kernels.preactivate(in.row(0), in.row(1), in.row(2), count, out.data());
    CHECK(largest_error(out, expected) < 1e-6);
  });
}

TEST_CASE("add_and_normalize") {
  for_each_count([](const Kernels& kernels, Noise& noise, int count) {
    constexpr float kEpsilon = 0.01F;
    const DenseMatrix in = noise.matrix(3, count);  // the update, the scale and the shift
    std::vector<float> x = noise.values(count);
    std::vector<double> expected(count);
    for (int i = 0; i < count; ++i) expected[i] = 1.0 * x[i] + in.row(0)[i];
    const double mean = std::reduce(expected.begin(), expected.end()) / count;
    double variance = 0;
    for (const double sum : expected) variance += (sum - mean) * (sum - mean) / count;
    for (int i = 0; i < count; ++i) {
      expected[i] = (expected[i] - mean) / std::sqrt(variance + kEpsilon) * in.row(1)[i];
      expected[i] += in.row(2)[i];
    }
    x.push_back(kUntouched);
    expected.push_back(kUntouched);
    kernels.add_and_normalize(x.data(), in.row(0), in.row(1), in.row(2), count, kEpsilon);
    CHECK(largest_error(x, expected) < 1e-5);
  });
}

TEST_CASE("summarize") {
  for_each_count([](const Kernels& kernels, Noise& noise, int count) {
    std::vector<float> logits = noise.values(count);
    for (float& logit : logits) logit *= 60;
    logits.back() = std::ranges::max(logits);  // of a tie, the first wins
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit);
    const auto [best, log_normalizer] = kernels.summarize(logits.data(), count);
    CHECK(best == std::ranges::max_element(logits) - logits.begin());
    CHECK(std::abs(log_normalizer - std::log(sum)) < 1e-5);
    logits.front() = NAN;
    CHECK(std::isnan(kernels.summarize(logits.data(), count).log_normalizer));
  });
}

}  // namespace ratchet::cpu
