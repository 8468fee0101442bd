// From a radiograph of any size to the square that the image network takes.
#pragma once

#include <cstddef>
#include <vector>

#include "model/config.h"

namespace ratchet {

// Row-major grey values in [0, 1], bone bright. Does not own them.
struct Image {
  const float* pixels;
  int rows;
  int columns;

  const float* row(int index) const { return pixels + static_cast<size_t>(index) * columns; }
};

// Where one axis of the image lies in the square: its `extent` pixels cover [start, start+length).
struct AxisPlacement {
  int extent;
  double start;
  double length;
};

struct NetworkInput {
  int size;
  std::vector<float> pixels;  // [size, size]
  AxisPlacement vertical;
  AxisPlacement horizontal;
};

// Throws ImageError for an image that would leave nothing in the square.
NetworkInput preprocess(const Image& image, const Preprocessing& recipe);

}  // namespace ratchet
