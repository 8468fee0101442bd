#pragma once

namespace ratchet::cpu {

// The cores that this process can keep busy: its affinity, within its container's CPU quota.
int usable_cores();

}  // namespace ratchet::cpu
