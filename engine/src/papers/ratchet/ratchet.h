// RATCHET (Hou et al. 2021): one network turns each view into a part of the decoder's one memory.
#pragma once

#include "model/binder.h"
#include "model/json_view.h"
#include "study/reader.h"

namespace ratchet {

Lowered lower_ratchet(const JsonView& json, const JsonView& preprocessing, Binder& tensors);

}  // namespace ratchet
