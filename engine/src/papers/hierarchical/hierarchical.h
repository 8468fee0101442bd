// The hierarchical model (Srinivasan et al. 2020). It crops each view to the lungs, judges whether
// the study is abnormal, ranks tags, and writes the findings and then the impression from those.
#pragma once

#include "model/binder.h"
#include "model/json_view.h"
#include "study/reader.h"

namespace ratchet {

Lowered lower_hierarchical(const JsonView& json, const JsonView& preprocessing, Binder& tensors);

}  // namespace ratchet
