#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ratchet {

// CRC-32C (Castagnoli) of `bytes`, continuing from the CRC of what came before them.
uint32_t crc32c(std::span<const std::byte> bytes, uint32_t previous = 0);

}  // namespace ratchet
