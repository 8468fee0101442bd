#pragma once

#include <span>
#include <vector>

#include "image/preprocess.h"
#include "model/config.h"

namespace ratchet {

// Where the attention grid lies, in the image's pixels. It overhangs an image that was padded.
struct GridBounds {
  double left;
  double top;
  double right;
  double bottom;
};

GridBounds grid_bounds(const NetworkInput& input);

// The part of the image that lies under a box of the network's input. It is empty over padding.
Box in_image(const Box& box, const NetworkInput& input);

// Turns the attention maps of one image into boxes.
class BoxFinder {
 public:
  BoxFinder(const BufferShape& grid, const NetworkInput& input);

  // The box round the peak of `map`, and round the cells joined to the peak that rise at least
  // half as far above the lowest. Cells that hold only padding are left out.
  Box box_of(std::span<const float> map) const;

 private:
  struct Cell {
    int index;
    Box box;
  };

  std::vector<Cell> cells_;  // those that hold some of the image
};

}  // namespace ratchet
