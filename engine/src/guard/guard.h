// Checks that a view is what the models were trained on: an upright frontal chest radiograph.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/warning.h"
#include "cpu/host_network.h"
#include "image/preprocess.h"

namespace ratchet {

// One image of a study, with the DICOM tags that say what it shows: in upper case, or empty.
struct View {
  Image image;
  std::string modality;
  std::string body_part;
  std::string view_position;
  std::string presentation_intent;
  std::string patient_age;
};

namespace guard {

inline constexpr const char* kWrongView = "wrong_view";

struct Verdict {
  std::vector<Warning> warnings;
  int penalty = 0;  // of a study's views, the one with the lowest is the best to read
  bool is_chest = true;
  bool is_lateral = false;
  bool is_unprocessed = false;
  bool is_child = false;
};

// Judges a view by its DICOM tags, and by its pixels with the classifier in guard.ratchet.
class Guard {
 public:
  Guard();

  // Tags can raise a warning but not silence one, since they are often left at a default.
  Verdict inspect(const View& view) const;

 private:
  int classify(const Image& image) const;

  Preprocessing recipe_{};
  std::unique_ptr<cpu::HostNetwork> network_;  // a build without the trained weights has none
};

}  // namespace guard
}  // namespace ratchet
