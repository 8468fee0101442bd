#pragma once

#include "image/preprocess.h"

namespace ratchet {

// How alike the edges in the image's left and right halves are, from -2 to 2. Of a study's views
// the frontal one scores highest, because a chest is symmetric only from the front.
float mirror_symmetry(const NetworkInput& input);

}  // namespace ratchet
