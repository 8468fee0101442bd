#include "papers/hierarchical/lung_finder.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "image/borders.h"

namespace ratchet::hierarchical {
namespace {

constexpr double kLeastShare = 0.2;  // of the image's width and height; a smaller box is a mistake

// The sum of several boxes' ends along one axis, each with a weight.
struct Ends {
  double low = 0;
  double high = 0;
};

Range in_pixels(const Ends& shares, double weight, const AxisPlacement& axis, int size) {
  const auto pixel = [&](double share) {
    const double at = (share / weight * size - axis.start) * axis.extent / axis.length;
    return axis.skipped + static_cast<int>(std::lround(std::clamp<double>(at, 0, axis.extent)));
  };
  return {pixel(shares.low), pixel(shares.high)};
}

}  // namespace

LungFinder::LungFinder(const Materials& materials, const NetworkConfig& config,
                       const NetworkWeights& weights, const LungFinderParts& parts)
    : network_(materials.kernels, config, weights, materials.precision),
      outputs_(parts.outputs),
      margin_(parts.margin),
      anchors_(parts.anchors.begin(), parts.anchors.end()) {}

// The mean of the boxes that are likelier than not, each weighted by how much. With one object,
// that does the work of non-maximum suppression, and it never jumps.
std::optional<Box> LungFinder::find(const Image& image, const Box& part) const {
  const BufferShape& size = network_.config().input();
  const NetworkInput square =
      preprocess_part(image, part, {size.rows, size.columns, Resize::kArea});
  const std::vector<float> values = network_.run(square.pixels, outputs_);
  require_finite(values, "the lung finder");

  std::array<Ends, 2> axes;  // x and y
  double total = 0;
  for (size_t index = 0; index < values.size() / kAnchorValues; ++index) {
    const float* anchor = &anchors_[index * 4];
    const float* found = &values[index * kAnchorValues];
    const double weight = sigmoid(found[0]) - 0.5;
    if (weight <= 0) continue;
    total += weight;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const double side = anchor[2 + axis];
      const double centre = anchor[axis] + found[1 + axis] * side;
      const double half = side * std::exp(std::min(found[3 + axis], 80.0F)) / 2;
      axes[axis].low += weight * (centre - half);
      axes[axis].high += weight * (centre + half);
    }
  }
  if (total == 0) return std::nullopt;

  const Range xs = in_pixels(axes[0], total, square.horizontal, size.columns);
  const Range ys = in_pixels(axes[1], total, square.vertical, size.rows);
  if (1.0 * xs.size() / square.horizontal.extent < kLeastShare ||
      1.0 * ys.size() / square.vertical.extent < kLeastShare) {
    return std::nullopt;
  }
  return Box{xs.begin, ys.begin, xs.end, ys.end};
}

Framing LungFinder::frame(const Image& image) const {
  const Box whole = inside_borders(image);
  const std::optional<Box> lungs = find(image, whole);
  if (!lungs) return {lungs, whole};
  const auto margin = [&](int side) {
    return static_cast<int>(std::lround(static_cast<double>(margin_) * side));
  };
  const int x = margin(lungs->right - lungs->left);
  const int y = margin(lungs->bottom - lungs->top);
  return {lungs,
          {std::max(lungs->left - x, whole.left), std::max(lungs->top - y, whole.top),
           std::min(lungs->right + x, whole.right), std::min(lungs->bottom + y, whole.bottom)}};
}

}  // namespace ratchet::hierarchical
