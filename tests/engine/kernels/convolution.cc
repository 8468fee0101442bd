#include "cpu/separable.h"
#include "cpu/winograd.h"
#include "reference.h"

namespace ratchet::cpu {
namespace {

constexpr int kChannels = 19;
constexpr int kFilters = 37;
constexpr int kTaps = 9;

// A 3x3 convolution with padding and a ReLU. `weight(filter, tap, channel)` gives its weights.
template <typename Weight>
std::vector<double> convolved(const ImageBuffer& image, const Weight& weight,
                              std::span<const float> bias) {
  const auto [rows, columns, channels] = image.shape;
  std::vector<double> result;
  for (int pixel = 0; pixel < rows * columns; ++pixel) {
    for (int filter = 0; filter < kFilters; ++filter) {
      double sum = bias[filter];
      for (int tap = 0; tap < kTaps; ++tap) {
        const int y = pixel / columns + tap / 3 - 1;
        const int x = pixel % columns + tap % 3 - 1;
        if (y < 0 || y >= rows || x < 0 || x >= columns) continue;
        const float* seen = image.values + (y * columns + x) * channels;
        for (int i = 0; i < channels; ++i) sum += weight(filter, tap, i) * seen[i];
      }
      result.push_back(activated(sum, kRelu));
    }
  }
  return result;
}

// In three slices, as three threads would.
template <typename Convolution, typename Weight>
double error_of(const Convolution& convolution, const Weight& weight, std::span<const float> bias,
                Noise& noise, int rows, int columns) {
  std::vector<float> input = noise.values(size_t{kChannels} * rows * columns);
  std::vector<float> output(size_t{kFilters} * rows * columns);
  std::vector<float> scratch(convolution.scratch_size());
  const ImageBuffer source{input.data(), {rows, columns, kChannels}};
  ImageStep step{};
  step.padding = 1;
  step.relu = true;
  for (int slice = 0; slice < 3; ++slice) {
    convolution.run(step, source, {output.data(), {rows, columns, kFilters}}, scratch.data(),
                    {slice, 3});
  }
  return largest_error(output, convolved(source, weight, bias));
}

}  // namespace

TEST_CASE("tile_to_points and points_to_tile") {
  for_each_table([](const Kernels& kernels, Noise& noise) {
    const DenseMatrix weights = noise.matrix(kFilters, kTaps * kChannels);
    const std::vector<float> bias = noise.values(kFilters);
    const auto weight = [&](int filter, int tap, int channel) -> double {
      return weights.row(filter)[tap * kChannels + channel];
    };
    Arena arena(Arena::Pages::kSmall);
    const WinogradConvolution winograd(kernels, {weights.view(), bias}, Precision::kFp32, arena);
    CHECK(error_of(winograd, weight, bias, noise, 1, 1) < 1e-4);
    CHECK(error_of(winograd, weight, bias, noise, 9, 14) < 1e-4);
  });
}

TEST_CASE("filter_depthwise, and multiply_int16 where a table has it") {
  for_each_table([](const Kernels& kernels, Noise& noise) {
    for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
      CAPTURE(precision);
      const auto rounded = [&](int rows, int columns) {
        return DenseMatrix::rounded(noise.matrix(rows, columns).view(), precision);
      };
      const DenseMatrix depthwise = rounded(kChannels, kTaps);
      const DenseMatrix pointwise = rounded(kFilters, kChannels);
      const std::vector<float> bias = noise.values(kFilters);
      const auto weight = [&](int filter, int tap, int channel) {
        return 1.0 * pointwise.row(filter)[channel] * depthwise.row(channel)[tap];
      };
      Arena arena(Arena::Pages::kSmall);
      const SeparableConvolution separable(
          kernels, {{}, depthwise.view(), {pointwise.view(), bias}}, precision, arena);
      const double tolerance = precision == Precision::kFp32 ? 1e-5 : 1e-3;
      CHECK(error_of(separable, weight, bias, noise, 1, 1) < tolerance);
      CHECK(error_of(separable, weight, bias, noise, 9, 14) < tolerance);
    }
  });
}

}  // namespace ratchet::cpu
