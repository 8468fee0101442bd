#include "image/tone.h"

#include <algorithm>
#include <cmath>

namespace ratchet {
namespace {

constexpr int kSamplesAcross = 48;
constexpr double kLeastShareOfDepth = 0.7;
// Chosen on NIH's chests, which spread 0.27 or more, and the lung-box ones, which clip up to 0.14.
constexpr double kLeastSpread = 0.2;
constexpr double kMostClipped = 0.4;

// From the 1st to the 99th percentile.
GreyScale bulk_of(std::vector<double>& sample) {
  const auto ranked = [&](size_t rank) {
    std::ranges::nth_element(sample, sample.begin() + static_cast<ptrdiff_t>(rank));
    return sample[rank];
  };
  const size_t tail = sample.size() / 100;
  return {ranked(tail), ranked(sample.size() - 1 - tail)};
}

// A value is stray if it is further from the bulk than the bulk is wide.
GreyScale without_strays(std::vector<double>& sample, GreyScale extremes) {
  if (sample.empty()) return extremes;
  const auto [low, high] = bulk_of(sample);
  if (low == high) return extremes;
  const auto is_stray = [least = 2 * low - high, most = 2 * high - low](double value) {
    return value < least || most < value;
  };
  std::erase_if(sample, is_stray);
  const auto [least, most] = std::ranges::minmax(sample);
  return {is_stray(extremes.black) ? least : extremes.black,
          is_stray(extremes.white) ? most : extremes.white};
}

}  // namespace

std::vector<double> sample_of(const Image& image) {
  const int down = std::max(image.rows / kSamplesAcross, 1);
  const int across = std::max(image.columns / kSamplesAcross, 1);
  std::vector<double> sample;
  for (int y = down / 2; y < image.rows; y += down) {
    for (int x = across / 2; x < image.columns; x += across) sample.push_back(image.row(y)[x]);
  }
  return sample;
}

GreyScale grey_scale(std::vector<double> sample, GreyScale extremes, bool counts) {
  if (counts && extremes.black >= 0 && extremes.white <= 255) return {0, 255};
  const GreyScale used = without_strays(sample, extremes);
  if (!counts || used.black < 0) return used;
  const double top = std::exp2(std::ceil(std::log2(used.white + 1))) - 1;
  return used.white - used.black >= kLeastShareOfDepth * top ? GreyScale{0, top} : used;
}

bool lacks_contrast(const Image& image) {
  const int top = image.rows / 6;
  const int left = image.columns / 6;
  std::vector<double> middle = sample_of(
      {image.row(top) + left, image.rows - 2 * top, image.columns - 2 * left, image.stride});
  const auto [low, high] = bulk_of(middle);
  const auto clipped =
      std::ranges::count_if(middle, [=](double value) { return value <= low || high <= value; });
  return high - low < kLeastSpread ||
         static_cast<double>(clipped) > kMostClipped * static_cast<double>(middle.size());
}

}  // namespace ratchet
