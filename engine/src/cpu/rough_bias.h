#pragma once

#include <cstddef>

#include "cpu/arena.h"

namespace ratchet::cpu {

// Much of what rough weights get wrong stays the same throughout a report. This measures that part
// whenever a draft is checked, and takes it out of later drafts. Its memory belongs to the arena.
class RoughBias {
 public:
  RoughBias() = default;
  RoughBias(int positions, int width, Arena& arena);

  void start_report();

  // Takes what the rough layers made of a position, and corrects it.
  void correct(int position, float* state);

  // Takes what the exact layers made of a position that the draft went on from.
  void compare(int position, const float* state);

  // Follows every exact pass.
  void update();

 private:
  ptrdiff_t width_ = 0;
  float* states_ = nullptr;  // [positions, width], before their correction
  float* errors_ = nullptr;  // the sum over the positions compared since the last update
  float* correction_ = nullptr;
  int compared_ = 0;
  bool has_draft_ = false;
};

}  // namespace ratchet::cpu
