#pragma once

#include <vector>

#include "cpu/kernels/kernels.h"

namespace ratchet::cpu {

// The tables that this processor can run, fastest first.
std::vector<const Kernels*> supported_kernels();

// The fastest table, or the one that RATCHET_CPU_KERNELS names. Throws BackendError where this
// processor cannot run that one.
const Kernels& select_kernels();

}  // namespace ratchet::cpu
