// Which values are black and white, and whether the picture between them can be read.
#pragma once

#include <vector>

#include "image/preprocess.h"

namespace ratchet {

struct GreyScale {
  double black;
  double white;
};

// A few thousand pixels from an even grid, by which to judge them all.
std::vector<double> sample_of(const Image& image);

// For values that come with no window. They lie in `extremes`, and are stretched, less any stray
// ones such as hot pixels. Where they are `counts` that fill most of some depth, that depth is the
// scale, so that a picture looks the same in every container.
GreyScale grey_scale(std::vector<double> sample, GreyScale extremes, bool counts);

// Whether the middle of a picture is nearly one grey, or largely pure black and white.
bool lacks_contrast(const Image& image);

}  // namespace ratchet
