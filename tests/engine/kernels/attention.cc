#include <numeric>

#include "cpu/key_value_cache.h"
#include "reference.h"

namespace ratchet::cpu {
namespace {

void check_attention(const Kernels& kernels, Noise& noise, bool narrow, int width, int positions) {
  CAPTURE(narrow);
  CAPTURE(width);
  CAPTURE(positions);
  constexpr float kScale = 0.3F;
  const DenseMatrix keys = noise.matrix(positions, width);
  const DenseMatrix values = noise.matrix(positions, width);
  const std::vector<float> query = noise.values(width);
  std::vector<float> mask = noise.values(positions);
  if (positions > 1) mask[1] = kMaskedScore;

  std::vector<double> expected_weights(positions);
  for (int i = 0; i < positions; ++i) {
    expected_weights[i] = std::exp(dot(query.data(), keys.row(i), width) * kScale + mask[i]);
  }
  const double total = std::reduce(expected_weights.begin(), expected_weights.end());
  std::vector<double> expected_output(width);
  for (int i = 0; i < positions; ++i) {
    expected_weights[i] /= total;
    for (int k = 0; k < width; ++k) expected_output[k] += expected_weights[i] * values.row(i)[k];
  }

  Arena arena(Arena::Pages::kSmall);
  const KeyValueCache cache(kernels, {2, positions, width, false, narrow}, arena);
  for (int i = 0; i < positions; ++i) cache.store(1, i, keys.row(i), values.row(i));
  std::vector<float> weights(positions);
  std::vector<float> output(width);
  cache.attend(1, {query.data(), mask.data(), positions, kScale, weights.data(), output.data()});
  const double tolerance = narrow ? 1e-4 : 2e-6;
  CHECK(largest_error(weights, expected_weights) < tolerance);
  CHECK(largest_error(output, expected_output) < tolerance);
}

}  // namespace

TEST_CASE("attend_fp32 and attend_int16") {
  for_each_table([](const Kernels& kernels, Noise& noise) {
    for (const bool narrow : {false, true}) {
      for (const int width : {1, 12, 64, 227}) {
        for (const int positions : {1, 4, 39}) {
          check_attention(kernels, noise, narrow, width, positions);
        }
      }
    }
  });
}

}  // namespace ratchet::cpu
