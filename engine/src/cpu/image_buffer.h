#pragma once

#include "model/config.h"

namespace ratchet::cpu {

struct ImageBuffer {
  float* values;
  BufferShape shape;
};

}  // namespace ratchet::cpu
