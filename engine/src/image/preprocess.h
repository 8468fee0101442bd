// From a radiograph of any size to the frame that the image network takes.
#pragma once

#include <cstddef>
#include <vector>

#include "model/config.h"

namespace ratchet {

// Row-major grey values in [0, 1], bone bright. Does not own them.
struct Image {
  const float* pixels = nullptr;
  int rows = 0;
  int columns = 0;
  int stride = columns;

  const float* row(int index) const { return pixels + static_cast<size_t>(index) * stride; }
};

// In the pixels of the image as given. `right` and `bottom` are exclusive.
struct Box {
  int left;
  int top;
  int right;
  int bottom;
};

// Where one axis of the image lies in the frame: `extent` pixels cover [start, start + length).
struct AxisPlacement {
  int extent;
  double start;
  double length;
  int skipped = 0;  // the image's pixels before those, which a crop has cut off
};

struct NetworkInput {
  int rows;
  int columns;
  std::vector<float> pixels;
  AxisPlacement vertical;
  AxisPlacement horizontal;
};

// Both throw ImageError for an image that would leave nothing in the frame.
NetworkInput preprocess(const Image& image, const Preprocessing& recipe);
NetworkInput preprocess_part(const Image& image, const Box& part, const Preprocessing& recipe);

}  // namespace ratchet
