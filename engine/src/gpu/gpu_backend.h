#pragma once

#include <memory>

#include "gpu/networks.h"
#include "runtime/backend.h"

namespace ratchet::gpu {

// The token loop on a GPU, over networks that `bind` supplies. `config` must outlive it.
std::unique_ptr<Backend> make_backend(const Config& config, Precision precision, int device,
                                      Binder bind);

}  // namespace ratchet::gpu
