#pragma once

#include "decoding/stack_router.h"

namespace ratchet {

// Finishes `sequence`, which is in slot 0, using the session's first `beam_size` slots.
//
// Each step keeps the likeliest continuations, and each report that ends narrows the beam by one.
// The winner has the best mean log-probability, end token included, since a sum would favour the
// shortest report.
void search_beam(StackRouter& router, const Config& config, const GenerateOptions& options,
                 Sequence& sequence);

}  // namespace ratchet
