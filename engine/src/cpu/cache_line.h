#pragma once

#include <cstddef>

namespace ratchet::cpu {

inline constexpr size_t kCacheLine = 64;

}  // namespace ratchet::cpu
