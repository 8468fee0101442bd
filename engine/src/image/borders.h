#pragma once

#include "image/preprocess.h"

namespace ratchet {

// The image without wide borders of one value, as a screenshot or a detector's shutter leaves.
Box inside_borders(const Image& image);

}  // namespace ratchet
