#pragma once

#include <vector>

#include "guard/guard.h"
#include "ratchet.h"

namespace ratchet::c {

// A caller's image as the engine takes it. The values are those that Python gives an array.
class CheckedImage {
 public:
  explicit CheckedImage(const ratchet_image& image);

  View view() const;

 private:
  ratchet_image image_;
  std::vector<float> pixels_;
};

}  // namespace ratchet::c
