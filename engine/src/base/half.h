// IEEE binary16 as a storage type. Written without branches so that loops over it vectorise.
#pragma once

#include <bit>
#include <cstdint>

namespace ratchet {

struct Half {
  static constexpr float kMax = 65504.0F;
  uint16_t bits;
};

// For finite values only, as are all of a checked model's.
inline float to_float(Half half) {
  const uint32_t magnitude = half.bits & 0x7fffU;
  const uint32_t sign = (half.bits & 0x8000U) << 16;
  const uint32_t normal = (magnitude << 13) + (112U << 23);
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  const uint32_t is_subnormal = 0U - static_cast<uint32_t>(magnitude < 0x400U);
  return std::bit_cast<float>(sign | (std::bit_cast<uint32_t>(subnormal) & is_subnormal) |
                              (normal & ~is_subnormal));
}

// Rounds to nearest, ties to even. Requires |value| <= Half::kMax.
inline Half to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  // Beside 0.5 a float's last place is 2^-24, so the addition rounds to a subnormal half.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  const uint32_t is_subnormal = 0U - static_cast<uint32_t>(magnitude < (113U << 23));
  return {static_cast<uint16_t>(((bits >> 16) & 0x8000U) | (subnormal & is_subnormal) |
                                (normal & ~is_subnormal))};
}

}  // namespace ratchet
