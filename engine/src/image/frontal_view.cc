#include "image/frontal_view.h"

#include <algorithm>
#include <array>

#include "base/range.h"

namespace ratchet {
namespace {

constexpr int kSide = 24;     // coarse enough to blur ribs and vessels away
constexpr int kMaxShift = 3;  // for a patient who stands off centre

using Grid = std::array<std::array<float, kSide>, kSide>;

Range cell_range(const AxisPlacement& axis, int cell) {
  const auto edge = [&](int at) { return static_cast<int>(axis.start + axis.length * at / kSide); };
  return {edge(cell), std::max(edge(cell + 1), edge(cell) + 1)};
}

Grid coarse_copy(const NetworkInput& input) {
  Grid grid{};
  for (int row = 0; row < kSide; ++row) {
    const Range ys = cell_range(input.vertical, row);
    for (int column = 0; column < kSide; ++column) {
      const Range xs = cell_range(input.horizontal, column);
      float sum = 0;
      for (int y = ys.begin; y < ys.end; ++y) {
        for (int x = xs.begin; x < xs.end; ++x) sum += input.pixels[y * input.columns + x];
      }
      grid[row][column] = sum / static_cast<float>((ys.end - ys.begin) * (xs.end - xs.begin));
    }
  }
  return grid;
}

// The best correlation between the differences along (down, across) and their mirror image.
float mirrored_correlation(const Grid& grid, int down, int across) {
  const auto difference = [&](int y, int x) { return grid[y + down][x + across] - grid[y][x]; };
  const int columns = kSide - across;
  const float sign = across == 0 ? 1.0F : -1.0F;  // a mirror reverses horizontal slopes
  float best = -1;
  for (int shift = -kMaxShift; shift <= kMaxShift; ++shift) {
    float product = 0;
    float energy = 1e-12F;
    for (int y = 0; y < kSide - down; ++y) {
      for (int x = std::max(shift, 0); x < columns + std::min(shift, 0); ++x) {
        product += sign * difference(y, x) * difference(y, columns - 1 - x + shift);
        energy += difference(y, x) * difference(y, x);
      }
    }
    best = std::max(best, product / energy);
  }
  return best;
}

}  // namespace

float mirror_symmetry(const NetworkInput& input) {
  const Grid grid = coarse_copy(input);
  return mirrored_correlation(grid, 0, 1) + mirrored_correlation(grid, 1, 0);
}

}  // namespace ratchet
