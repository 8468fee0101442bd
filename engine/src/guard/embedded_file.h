#pragma once

#include <cstddef>
#include <span>

namespace ratchet::guard {

// guard.ratchet, or nothing in a build without the trained weights. It is part of the library so
// that every model is guarded, whenever its file was made.
std::span<const std::byte> embedded_file();

}  // namespace ratchet::guard
