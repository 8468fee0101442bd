#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"
#include "gpu/executor.h"

namespace ratchet::gpu {

// The token loop on a GPU. `load` is called once, before this returns, with the device current.
std::unique_ptr<Backend> make_backend(Config config, Precision precision, int device,
                                      const std::function<std::unique_ptr<Executor>()>& load);

}  // namespace ratchet::gpu
