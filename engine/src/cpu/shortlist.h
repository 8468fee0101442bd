#pragma once

#include <cstdint>
#include <vector>

#include "cpu/packed_matrix.h"

namespace ratchet::cpu {

// A four-bit copy of the output layer, for drafts and for greedy decoding in int8. It ranks the
// vocabulary with little reading, and only the leaders are then scored in full. Its memory belongs
// to the arena.
class Shortlist {
 public:
  // Of one row of inputs.
  struct Rounding {
    float offset;  // what unsigned nibbles add to a logit, in steps of the token's weights
    float length;  // the errors grow with this
  };

  static bool pays(const Matrix& output, Precision precision);

  Shortlist(const Kernels& kernels, const Linear& output, Arena& arena);

  int depth() const { return depth_; }

  // `values` needs room for depth() of them.
  Rounding quantize(const float* row, int8_t* values, float& scale) const;

  // Writes rough logits as [rows, tokens], which are not usable before find_leaders().
  void multiply(const int8_t* values, const float* scales, int rows, float* logits, Range panels,
                const void* upcoming) const;

  // Completes one row's rough logits, and lists the panels that are still to be scored in full:
  // those with a token that carries much probability or might be the best, whether or not
  // `bannable` is banned. `row` is the same input, as `exact` takes it.
  void find_leaders(const Rounding& rounding, const PackedMatrix& exact, const InputRows& row,
                    int bannable, float* logits, std::vector<int>& panels) const;

 private:
  ptrdiff_t panel_size() const { return ptrdiff_t{depth_} * kPanelWidth / 2; }

  const Kernels& kernels_;
  int inputs_;
  int tokens_;
  int depth_;  // inputs_, padded to whole groups
  Nibbles* panels_;
  float* steps_;    // for each token; like the bias, padded to whole panels
  float* reaches_;  // how far off its rough logit may be, for an input of length one
  float* bias_;
};

}  // namespace ratchet::cpu
