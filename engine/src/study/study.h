// A study as the networks get it.
#pragma once

#include <optional>
#include <vector>

#include "base/warning.h"
#include "image/preprocess.h"

namespace ratchet {

struct ChosenView {
  NetworkInput input;
  std::optional<Box> subject;    // what the model looked for in the image, and cropped to
  std::optional<Warning> doubt;  // about that, for an image that has no other fault
  int index = 0;                 // among the views as given
};

struct PreparedStudy {
  std::vector<ChosenView> views;  // the most useful first, whatever order they were given in
  int images;                     // as given
  std::vector<Warning> warnings;  // about the input, each naming its view if several are read
  double milliseconds;            // spent on preparing it
};

}  // namespace ratchet
