#pragma once

#include "cpu/arena.h"
#include "model/weights.h"

namespace ratchet::cpu {

// From a token and its position to the decoder's input. Its memory belongs to the arena.
class Embedding {
 public:
  Embedding(const Weights& weights, float scale, Precision precision, Arena& arena);

  void embed(int token, int position, float* out) const;

 private:
  Matrix table_;
  const float* positions_;
  float scale_;
};

}  // namespace ratchet::cpu
