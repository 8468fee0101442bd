#pragma once

namespace ratchet {

// What follows a product. Only the kernels look inside it.
struct Activation {
  float negative_slope;  // of a leaky ReLU
};

inline constexpr Activation kRelu{0};
inline constexpr Activation kNoActivation{1};

}  // namespace ratchet
