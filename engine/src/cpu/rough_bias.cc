#include "cpu/rough_bias.h"

#include <algorithm>

namespace ratchet::cpu {

RoughBias::RoughBias(int positions, int width, Arena& arena)
    : width_(width),
      states_(arena.allocate<float>(positions * width_)),
      errors_(arena.allocate<float>(width)),
      correction_(arena.allocate<float>(width)) {}

void RoughBias::start_report() {
  update();
  std::fill_n(correction_, width_, 0.0F);
}

void RoughBias::correct(int position, float* state) {
  has_draft_ = true;
  std::copy_n(state, width_, states_ + position * width_);
  for (ptrdiff_t i = 0; i < width_; ++i) state[i] += correction_[i];
}

void RoughBias::compare(int position, const float* state) {
  if (!has_draft_) return;
  ++compared_;
  for (ptrdiff_t i = 0; i < width_; ++i) errors_[i] += state[i] - states_[position * width_ + i];
}

void RoughBias::update() {
  has_draft_ = false;
  if (compared_ == 0) return;
  for (ptrdiff_t i = 0; i < width_; ++i)
    correction_[i] = errors_[i] / static_cast<float>(compared_);
  std::fill_n(errors_, width_, 0.0F);
  compared_ = 0;
}

}  // namespace ratchet::cpu
