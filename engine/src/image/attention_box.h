#pragma once

#include <span>

#include "image/preprocess.h"
#include "model/config.h"

namespace ratchet {

// In the pixels of the image as given. `right` and `bottom` are exclusive.
struct Box {
  int left;
  int top;
  int right;
  int bottom;
};

// The box round the peak of an attention map over `grid`, and round the cells joined to the peak
// that rise at least half as far above the lowest. Cells that hold only padding are left out.
Box attention_box(std::span<const float> map, const BufferShape& grid, const NetworkInput& input);

}  // namespace ratchet
