#include "image/attention_box.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ratchet {
namespace {

// The image pixel at which each of `cells` cells begins, and at which the last one ends.
std::vector<int> cell_edges(const AxisPlacement& axis, int cells, int size) {
  std::vector<int> edges(cells + 1);
  for (int i = 0; i <= cells; ++i) {
    const double share = (static_cast<double>(i) * size / cells - axis.start) / axis.length;
    edges[i] = static_cast<int>(std::lround(std::clamp(share, 0.0, 1.0) * axis.extent));
  }
  return edges;
}

}  // namespace

Box attention_box(std::span<const float> map, const BufferShape& grid, const NetworkInput& input) {
  const std::vector<int> ys = cell_edges(input.vertical, grid.rows, input.size);
  const std::vector<int> xs = cell_edges(input.horizontal, grid.columns, input.size);
  const auto box_of = [&](int cell) {
    const int row = cell / grid.columns;
    const int column = cell % grid.columns;
    return Box{xs[column], ys[row], xs[column + 1], ys[row + 1]};
  };

  std::vector<int> candidates;
  for (int cell = 0; cell < grid.pixels(); ++cell) {
    const Box box = box_of(cell);
    if (box.left < box.right && box.top < box.bottom) candidates.push_back(cell);
  }
  const auto attention = [&](int cell) { return map[cell]; };
  const int peak = std::ranges::max(candidates, {}, attention);
  const float threshold = (map[std::ranges::min(candidates, {}, attention)] + map[peak]) / 2;
  std::erase_if(candidates, [&](int cell) { return map[cell] < threshold; });

  Box result = box_of(peak);
  for (std::vector<int> frontier{peak}; !frontier.empty();) {
    const Box box = box_of(frontier.back());
    frontier.pop_back();
    result = {std::min(result.left, box.left), std::min(result.top, box.top),
              std::max(result.right, box.right), std::max(result.bottom, box.bottom)};
    const auto joined = std::ranges::partition(candidates, [&](int cell) {
      const Box other = box_of(cell);
      return other.left > box.right || other.right < box.left || other.top > box.bottom ||
             other.bottom < box.top;
    });
    frontier.insert(frontier.end(), joined.begin(), joined.end());
    candidates.erase(joined.begin(), joined.end());
  }
  return result;
}

}  // namespace ratchet
