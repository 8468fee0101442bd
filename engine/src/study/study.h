// A study as the networks get it.
#pragma once

#include <memory>
#include <optional>
#include <string>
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

// A copy repeats another image, or is the unprocessed form of one.
enum class ViewKind { kFrontal, kLateral, kCopy, kNotChest };

struct PreparedStudy {
  std::vector<ChosenView> views;  // the most useful first, whatever order they were given in
  std::vector<ViewKind> kinds;    // of every image as given
  std::vector<Warning> warnings;  // about the input, each naming its view if several are read
  std::string refusal;            // why it must get no report, if so
  std::string unsuited;           // why nothing may be ruled out on it, if so
  double milliseconds = 0;        // spent on preparing it
  std::shared_ptr<const PreparedStudy> for_second_reader;

  int images() const { return static_cast<int>(kinds.size()); }
};

}  // namespace ratchet
