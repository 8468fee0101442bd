#include "image/attention_box.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ratchet {
namespace {

int image_pixel(const AxisPlacement& axis, double in_frame) {
  const double share = std::clamp((in_frame - axis.start) / axis.length, 0.0, 1.0);
  return axis.skipped + static_cast<int>(std::lround(share * axis.extent));
}

// The image pixel at which each of `cells` cells begins, and at which the last one ends.
std::vector<int> cell_edges(const AxisPlacement& axis, int cells, int size) {
  std::vector<int> edges(cells + 1);
  for (int i = 0; i <= cells; ++i)
    edges[i] = image_pixel(axis, static_cast<double>(i) * size / cells);
  return edges;
}

bool touch(const Box& a, const Box& b) {
  return a.left <= b.right && b.left <= a.right && a.top <= b.bottom && b.top <= a.bottom;
}

}  // namespace

GridBounds grid_bounds(const NetworkInput& input) {
  const auto pixel = [](const AxisPlacement& axis, int in_frame) {
    return axis.skipped + (in_frame - axis.start) / axis.length * axis.extent;
  };
  return {pixel(input.horizontal, 0), pixel(input.vertical, 0),
          pixel(input.horizontal, input.columns), pixel(input.vertical, input.rows)};
}

Box in_image(const Box& box, const NetworkInput& input) {
  return {image_pixel(input.horizontal, box.left), image_pixel(input.vertical, box.top),
          image_pixel(input.horizontal, box.right), image_pixel(input.vertical, box.bottom)};
}

BoxFinder::BoxFinder(const BufferShape& grid, const NetworkInput& input) {
  const std::vector<int> ys = cell_edges(input.vertical, grid.rows, input.rows);
  const std::vector<int> xs = cell_edges(input.horizontal, grid.columns, input.columns);
  for (int index = 0; index < grid.pixels(); ++index) {
    const int row = index / grid.columns;
    const int column = index % grid.columns;
    const Box box{xs[column], ys[row], xs[column + 1], ys[row + 1]};
    if (box.left < box.right && box.top < box.bottom) cells_.push_back({index, box});
  }
}

Box BoxFinder::box_of(std::span<const float> map) const {
  const auto attention = [&](const Cell& cell) { return map[cell.index]; };
  const Cell peak = std::ranges::max(cells_, {}, attention);
  const float lowest = attention(std::ranges::min(cells_, {}, attention));
  const float threshold = (lowest + attention(peak)) / 2;

  std::vector<Box> high;
  high.reserve(cells_.size() + 1);
  high.push_back(peak.box);
  for (const Cell& cell : cells_) {
    if (attention(cell) >= threshold) high.push_back(cell.box);
  }

  // A flood fill in place: the cells before `joined` are connected to the peak.
  Box result = peak.box;
  for (auto box = high.begin(), joined = box + 1; box != joined; ++box) {
    result = {std::min(result.left, box->left), std::min(result.top, box->top),
              std::max(result.right, box->right), std::max(result.bottom, box->bottom)};
    joined = std::partition(joined, high.end(), [&](const Box& b) { return touch(*box, b); });
  }
  return result;
}

}  // namespace ratchet
