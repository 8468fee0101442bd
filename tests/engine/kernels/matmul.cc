#include "cpu/packed_matrix.h"
#include "cpu/shortlist.h"
#include "reference.h"

namespace ratchet::cpu {
namespace {

constexpr int kOutputs = 85;  // five panels and a part
constexpr Activation kLeaky{0.25F};

std::vector<float> product(const PackedMatrix& matrix, const DenseMatrix& input, Range rows) {
  std::vector<int16_t> quantized(size_t{1} * rows.size() * matrix.depth());
  std::vector<float> scales(rows.size());
  for (int i = 0; matrix.precision() == Precision::kInt8 && i < rows.size(); ++i) {
    scales[i] = matrix.quantize(input.row(rows.begin + i), &quantized[i * matrix.depth()]);
  }
  std::vector<float> output(size_t{kOutputs} * rows.size());
  const InputRows in{input.row(rows.begin), input.columns(), rows.size(), quantized.data(),
                     scales.data()};
  for (const Range panels : {Range{0, 1}, Range{1, matrix.panels()}}) {
    matrix.multiply(in, {output.data(), kOutputs, kLeaky}, panels);
  }
  return output;
}

void check_product(const Kernels& kernels, Noise& noise, Precision precision, int depth, int rows) {
  CAPTURE(depth);
  CAPTURE(rows);
  const DenseMatrix weights = noise.matrix(kOutputs, depth);
  const DenseMatrix input = noise.matrix(rows, depth);
  const std::vector<float> bias = noise.values(kOutputs);
  const DenseMatrix rounded = DenseMatrix::rounded(weights.view(), precision);
  std::vector<double> expected;
  for (int row = 0; row < rows; ++row) {
    for (int output = 0; output < kOutputs; ++output) {
      const double sum = dot(input.row(row), rounded.row(output), depth) + bias[output];
      expected.push_back(activated(sum, kLeaky));
    }
  }

  Arena arena(Arena::Pages::kSmall);
  const PackedMatrix matrix(kernels, {{weights.view(), bias}}, precision, arena);
  const std::vector<float> together = product(matrix, input, {0, rows});
  // No factor is above 1, and int8's inputs are rounded to 2^-16.
  CHECK(largest_error(together, expected) <=
        (depth + 1) * (precision == Precision::kInt8 ? 0x1p-15 : 0x1p-22));
  const std::vector<float> alone = product(matrix, input, {rows - 1, rows});
  CHECK(std::ranges::equal(alone, std::span(together).last(kOutputs)));
}

// Four bits hold these exactly, once a row's largest weight has set its scale.
DenseMatrix four_bit_weights(Noise& noise, int depth) {
  DenseMatrix weights = noise.matrix(kOutputs, depth);
  for (float& weight : weights.values()) weight = std::round(weight * 7) * 17;
  for (int output = 0; output < kOutputs; ++output) *weights.row(output) = 127;
  return weights;
}

}  // namespace

TEST_CASE("multiply_fp32, multiply_fp16, and multiply_int8 with arrange") {
  for_each_table([](const Kernels& kernels, Noise& noise) {
    for (const Precision precision : {Precision::kFp32, Precision::kFp16, Precision::kInt8}) {
      CAPTURE(precision);
      for (const int depth : {1, 7, 67}) {
        for (const int rows : {1, 2, 3, 4, 5, 6, 7, 19}) {
          check_product(kernels, noise, precision, depth, rows);
        }
      }
    }
  });
}

TEST_CASE("multiply_int4") {
  for_each_table([](const Kernels& kernels, Noise& noise) {
    constexpr int kDepth = 43;
    constexpr int kRows = 7;
    const DenseMatrix weights = four_bit_weights(noise, kDepth);
    const std::vector<float> bias = noise.values(kOutputs);
    Arena arena(Arena::Pages::kSmall);
    const Shortlist shortlist(kernels, {weights.view(), bias}, arena);

    std::vector<int8_t> input(size_t{kRows} * shortlist.depth());
    std::vector<double> expected;
    for (int row = 0; row < kRows; ++row) {
      std::vector<float> values = noise.values(kDepth);
      values[0] = 0;  // beside the one weight that four bits do not hold
      for (int i = 0; i < kDepth; ++i) {
        values[i] = std::round(values[i] * 127);
        input[row * shortlist.depth() + i] = static_cast<int8_t>(values[i]);
      }
      for (int output = 0; output < kOutputs; ++output) {
        double sum = bias[output];
        for (int i = 0; i < kDepth; ++i) sum += values[i] * (weights.row(output)[i] + 8 * 17);
        expected.push_back(sum);  // the nibbles are unsigned, and so lie eight steps higher
      }
    }
    std::vector<float> logits(expected.size());
    shortlist.multiply(input.data(), std::vector(kRows, 1.0F).data(), kRows, logits.data(),
                       {0, divide_up(kOutputs, kPanelWidth)}, logits.data());
    CHECK(largest_error(logits, expected) < 0.1);
  });
}

}  // namespace ratchet::cpu
