// A classifier: one network and no decoder. It has a head, or else a logit for each label.
#pragma once

#include "model/binder.h"
#include "model/json_view.h"
#include "study/reader.h"

namespace ratchet {

Lowered lower_classifier(const JsonView& json, const JsonView& preprocessing, Binder& tensors);

}  // namespace ratchet
