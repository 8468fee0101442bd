#include "guard/guard.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cpu/kernels/dispatch.h"
#include "guard/embedded_file.h"
#include "image/tone.h"
#include "loader/model_file.h"

namespace ratchet::guard {
namespace {

// The classifier's labels. A chest's is the sum of what applies, so an upright frontal view's is 0.
constexpr int kQuarterTurns = 3;  // a mask: how often it was turned anticlockwise
constexpr int kInverted = 4;
constexpr int kLateral = 8;
constexpr int kNoChest = 16;

// Probabilities, chosen on the validation splits.
constexpr float kLeastToPass = 0.5F;
constexpr float kLeastToNameAFault = 0.8F;

constexpr int kAdultYears = 18;

// Hospitals write free text in these tags, so only a known term counts. That also keeps whatever
// else a tag holds out of the messages.
constexpr std::string_view kOtherModalities =
    "BMD CT ECG ES GM IO IVOCT IVUS MG MR NM OCT OP OPT PT PX RTDOSE SEG SM US XA";
constexpr std::string_view kOtherBodyParts =
    "ABDOMEN ABDOMENPELVIS ANKLE ANKLEJOINT ARM BRAIN BREAST CALCANEUS CALF CERVICALSPINE "
    "CLAVICLE COCCYX CSPINE ELBOW ELBOWJOINT EXTREMITY FACE FEMUR FIBULA FINGER FOOT FOREARM HAND "
    "HEAD HEADNECK HIP HIPJOINT HUMERUS JAW KNEE KUB LEG LSPINE LSSPINE LUMBARSPINE MANDIBLE "
    "MAXILLA "
    "NECK NOSE ORBIT PATELLA PELVIS SACRUM SCAPULA SHOULDER SKULL SPINE SSPINE THIGH "
    "THORACICSPINE THUMB TIBIA TLSPINE TMJ TOE TSPINE WRIST WRISTJOINT";
constexpr std::string_view kLateralPositions = "LAT LATERAL LEFTLATERAL LL RIGHTLATERAL RL";
constexpr std::string_view kChest = "CHEST LUNG LUNGS THORAX";
constexpr std::string_view kFrontalPositions = "AP PA";

// The first of `terms` that a tag holds: whole and without its punctuation, as in "L-SPINE", or as
// one of its words, as in "LEFT KNEE". A tag that also has a word of `unless` holds none.
std::optional<std::string> term_in(std::string_view tag, std::string_view terms,
                                   std::string_view unless = "") {
  std::vector<std::string> words(2);  // the first is the whole
  for (const char c : tag) {
    if (c < 'A' || c > 'Z') {
      words.emplace_back();
    } else {
      words.front() += c;
      words.back() += c;
    }
  }
  const auto first_in = [&](std::string_view list) {
    return std::ranges::find_if(words, [padded = concat(' ', list, ' ')](const std::string& word) {
      return padded.find(concat(' ', word, ' ')) != std::string::npos;
    });
  };
  const auto found = first_in(terms);
  if (found == words.end() || (!unless.empty() && first_in(unless) != words.end()))
    return std::nullopt;
  return *found;
}

std::vector<float> softmax(std::vector<float> values) {
  const float highest = std::ranges::max(values);
  for (float& value : values) value = std::exp(value - highest);
  const float total = std::accumulate(values.begin(), values.end(), 0.0F);
  for (float& value : values) value /= total;
  return values;
}

// The network has never seen most things that are no chest, and spreads its guess over several
// classes for them. So a picture is a chest only where one reading of it is likely.
int class_of(const std::vector<float>& p) {
  if (p[0] >= kLeastToPass) return 0;
  if (std::accumulate(&p[kLateral], &p[kNoChest], 0.0F) >= kLeastToNameAFault) return kLateral;
  const auto likeliest = static_cast<int>(std::ranges::max_element(p) - p.begin());
  return p[likeliest] >= kLeastToNameAFault ? likeliest : kNoChest;
}

std::optional<std::string> why_not_chest(const View& view, int seen) {
  if (const auto term = term_in(view.modality, kOtherModalities)) {
    return concat("The DICOM Modality is ", *term, ", which is not a chest radiograph");
  }
  if (const auto term = term_in(view.body_part, kOtherBodyParts, kChest)) {
    return concat("The DICOM BodyPartExamined is ", *term, ", not the chest");
  }
  if (seen == kNoChest) return "The image does not look like a chest radiograph";
  return std::nullopt;
}

std::optional<std::string> why_lateral(const View& view, int seen) {
  if (const auto term = term_in(view.view_position, kLateralPositions, kFrontalPositions)) {
    return concat("The DICOM ViewPosition is ", *term, ", a lateral view");
  }
  if (seen == kLateral) return "The image looks like a lateral view";
  return std::nullopt;
}

// An age is a number and its unit, as in "007Y" or "018M". Writers also leave out the "Y".
bool is_a_childs(std::string_view age) {
  int count = 0;
  const auto [unit, error] = std::from_chars(age.data(), age.data() + age.size(), count);
  if (error != std::errc{}) return false;
  const size_t letter = age.find_first_not_of(' ', unit - age.data());
  switch (letter == std::string_view::npos ? 'Y' : age[letter]) {
    case 'D':
    case 'W':
      return true;
    case 'M':
      return count < 12 * kAdultYears;
    default:
      return count < kAdultYears;
  }
}

}  // namespace

Guard::Guard() {
  if (embedded_file().empty()) return;
  const ModelFile file(embedded_file());
  if (file.config().labels.size() != kNoChest + 1) {
    fail<ModelError>("the guard that this library was built with has other labels than it needs.");
  }
  recipe_ = file.config().preprocessing;
  network_ =
      std::make_unique<cpu::HostNetwork>(cpu::select_kernels(), file.config().networks[0],
                                         file.weights().networks[0], file.config().precision);
}

int Guard::classify(const Image& image) const {
  if (!network_) return 0;
  const int logits = network_->config().steps.back().target;
  return class_of(softmax(network_->run(preprocess(image, recipe_).pixels, {&logits, 1})));
}

Verdict Guard::inspect(const View& view) const {
  const int seen = classify(view.image);
  Verdict verdict;
  verdict.is_child = is_a_childs(view.patient_age);
  const auto warn = [&](const char* code, int penalty, const auto&... message) {
    verdict.warnings.push_back({code, concat(message...)});
    verdict.penalty += penalty;
  };
  if (const auto why = why_not_chest(view, seen)) {
    verdict.is_chest = false;
    warn("not_chest", 32, *why,
         ", so a report on it means nothing. Check that it is the right file.");
  }
  if (const auto why = why_lateral(view, seen)) {
    verdict.is_lateral = true;
    warn(kWrongView, 16, *why, ", but the model reads frontal ones. Give the PA or AP view.");
  }
  if (term_in(view.presentation_intent, "PROCESSING")) {
    verdict.is_unprocessed = true;
    warn("unprocessed", 8,
         "The image is FOR PROCESSING: raw values that are not meant to be looked at. Give the FOR "
         "PRESENTATION image of this exposure.");
  }
  if (lacks_contrast(view.image)) {
    warn("low_contrast", 4,
         "The picture is nearly one grey, or largely pure black and white, so findings may not "
         "show. Check its window, and that its values were scaled only once.");
  }
  if ((seen & kInverted) != 0) {
    warn("inverted", 2,
         "The image looks like a negative, with dark bones and bright lungs. Invert it, or correct "
         "its PhotometricInterpretation if it is DICOM.");
  }
  if (const int turns = seen & kQuarterTurns; turns != 0) {
    constexpr std::array kAdvice = {"lies on its side. Turn it 90 degrees clockwise.",
                                    "is upside down. Turn it 180 degrees.",
                                    "lies on its side. Turn it 90 degrees anticlockwise."};
    warn("rotated", 1, "The chest ", kAdvice[turns - 1]);
  }
  return verdict;
}

}  // namespace ratchet::guard
