#include "image/borders.h"

#include <algorithm>
#include <cstdint>

#include "base/range.h"

namespace ratchet {
namespace {

// Of an axis. A narrow border does no harm, and what is left of a nearly blank image is no chest.
constexpr int kLeastPercentLeft = 20;
constexpr int kMostPercentLeft = 85;

Range without_plain_ends(int lines, const auto& is_plain) {
  Range left{0, lines};
  while (left.size() > 0 && is_plain(left.begin)) ++left.begin;
  while (left.size() > 0 && is_plain(left.end - 1)) --left.end;
  const int64_t percent = int64_t{100} * left.size() / std::max(lines, 1);
  return kLeastPercentLeft <= percent && percent < kMostPercentLeft ? left : Range{0, lines};
}

}  // namespace

Box inside_borders(const Image& image) {
  const Range ys = without_plain_ends(image.rows, [&](int y) {
    const float* row = image.row(y);
    return std::all_of(row, row + image.columns, [&](float value) { return value == row[0]; });
  });
  const Range xs = without_plain_ends(image.columns, [&](int x) {
    for (int y = ys.begin + 1; y < ys.end; ++y) {
      if (image.row(y)[x] != image.row(ys.begin)[x]) return false;
    }
    return true;
  });
  return {xs.begin, ys.begin, xs.end, ys.end};
}

}  // namespace ratchet
