// A classifier: one network from a stretched image to a logit for each label, and no decoder.
#pragma once

#include "model/binder.h"
#include "model/config_reader.h"
#include "study/reader.h"

namespace ratchet {

inline Lowered lower_classifier(const JsonView& json, const JsonView& preprocessing,
                                Binder& /*tensors*/) {
  const int size = read_int(preprocessing["size"], 1, kMaxImageSide);
  const auto resize = preprocessing["resize"].choice<Resize>({{"stretch", Resize::kStretch}});
  Config config =
      read_encoder(json, {size, size, resize, preprocessing["standardize"].flag()}, "encoder");
  config.labels = read_names(json["labels"]);
  if (config.grid().size() != config.labels.size()) json["labels"].reject("one for each output");
  return {config, nullptr};
}

}  // namespace ratchet
