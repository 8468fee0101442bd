#include "guard/embedded_file.h"

// clang-format off
asm(".pushsection .rodata\n"
    ".balign 8\n"
    "ratchet_guard_begin:\n"
#ifdef RATCHET_GUARD_FILE
    ".incbin \"" RATCHET_GUARD_FILE "\"\n"
#endif
    "ratchet_guard_end:\n"
    ".popsection\n");
// clang-format on

extern "C" [[gnu::visibility("hidden")]] const std::byte ratchet_guard_begin[], ratchet_guard_end[];

namespace ratchet::guard {

std::span<const std::byte> embedded_file() { return {ratchet_guard_begin, ratchet_guard_end}; }

}  // namespace ratchet::guard
