// Which of a study's views the model reads.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "guard/guard.h"
#include "hierarchy/lung_finder.h"
#include "model/config.h"

namespace ratchet {

struct ChosenView {
  NetworkInput input;
  int index;                 // among the views as given
  std::optional<Box> lungs;  // where the model looks for them, and found them
};

struct PreparedStudy {
  std::vector<ChosenView> views;  // the most useful first, whatever order they were given in
  int images;                     // as given
  std::vector<Warning> warnings;  // about the input, each naming its view if several are read
  double milliseconds;            // spent on preparing it
};

// With a lung finder, each view is cropped.
PreparedStudy prepare_study(std::span<const View> views, const Config& config,
                            const guard::Network& guard_network,
                            const hierarchy::LungFinder* lung_finder);

}  // namespace ratchet
