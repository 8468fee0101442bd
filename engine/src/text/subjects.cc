#include "text/subjects.h"

#include <algorithm>

namespace ratchet {

std::span<const Subject> known_subjects() {
  // Never destroyed, because a thread may still be writing a report while the process exits.
  static const auto& subjects = *new std::vector<Subject>{
      {"atelectasis", {"atelecta*|lobe collapse|lobar collapse|lung collapse|collapsed"}},
      {"cardiomegaly", {"cardiomegaly|cardiac enlargement"}},
      {"consolidation", {"consolidat*|airspace disease|air space disease|airspace process"}},
      {"edema", {"edema|oedema|congestion|congested|congestive|heart failure|chf"}},
      {"effusion", {"effusion*|pleural effusion*|pleural fluid|hydrothorax|hemothorax"}},
      {"mass", {"mass|masses|tumor*|tumour*|neoplas*|carcinoma|malignancy|cancer"}},
      {"nodule", {"nodule|nodules"}},
      {"pneumothorax", {"pneumothora*|hydropneumothora*|hemopneumothora*|ptx"}},
      {"opacity", {"opacit*|opacifi*|lung opacit*"}},
      {"low_lung_volumes", {"low lung volume*|low volume*|hypoinflat*|hypoventilat*"}},
      {"hyperexpansion", {"hyperexpan*|hyperinflat*|overinflat*"}},
      {"tortuous_aorta", {"tortuous|tortuosity|unfolded|unfolding"}},
      {"emphysema", {"emphysema*|copd|chronic obstructive"}},
      {"infiltration", {"infiltrat*"}},
      {"pneumonia", {"pneumonia*|bronchopneumonia|infection|infectious"}},
      {"fibrosis", {"fibrosis|fibrotic|scar|scars|scarring"}},
      {"pleural_thickening", {"pleural thickening|pleural plaque*|pleural other|fibrothorax"}},
      {"hernia", {"hernia|hernias"}},
      {"granuloma", {"granulom*"}},
      {"fracture", {"fractur*"}},
      {"support_devices",
       {"support device*|device*|catheter*|tube|tubes|picc|pacemaker*|pacer|defibrillator|stent*|"
        "central line|venous line|tracheostomy"}},
      {"lung_lesion", {"lung lesion*|pulmonary lesion*"}},
      {"enlarged_cardiomediastinum", {"mediastinal widening|enlarged cardiomediastinum"}},
      {"bone_disease",
       {"degenerative|scoliosis|kyphosis|spondylosis|osteophyte*|osteopenia|deformit*|sternotomy"}},
      {"lymphadenopathy", {"lymphadenopathy|adenopathy"}},
      {"calcification", {"calcifi*|atheroscler*"}},
      {"free_air", {"free air|pneumoperitoneum|pneumomediastinum|subcutaneous emphysema"}},
      {"pericardial_effusion", {"pericardial effusion*"}},
      {"tuberculosis", {"tuberculosis|tuberculous|tb"}},
      {"mediastinal_shift", {"mass effect|mediastinal shift|tracheal deviation"}},
  };
  return subjects;
}

std::span<const Organ> known_organs() {
  static const auto& organs = *new std::vector<Organ>{
      {"cardiomegaly", {"heart|cardiac|cardiomediastinal|cardio mediastinal"}, true},
      {"enlarged_cardiomediastinum", {"mediastin*"}, true},
      {"low_lung_volumes", {"lung volume*"}},
      {kOpacity, {"lung|lungs"}},
      {"edema", {"vascula*"}},
      {"effusion", {"costophrenic|pleura|pleural space*|pleural surface*"}},
      {"tortuous_aorta", {"aorta|aortic"}},
      {"lymphadenopathy", {"hila|hilar|hilum"}},
      {"bone_disease", {"bone|bones|bony|osseous|skeletal|spine|rib|ribs"}},
      {"soft_tissue_disease", {"soft tissue*|abdomen|diaphragm*|trachea"}},
  };
  return organs;
}

Subject subject_of_finding(std::string_view finding) {
  std::string spoken = lower_case(finding);
  std::ranges::replace(spoken, '_', ' ');
  const std::vector<std::string_view> words = clauses(spoken).front();
  for (const Subject& known : known_subjects()) {
    // "pulmonary edema" is edema, but "subcutaneous emphysema" is not emphysema.
    const size_t skipped = words.size() > 1 && Place{words, 0}.is({"lung", "pulmonary"}) ? 1 : 0;
    for (const Words name : {Words(words), Words(words).subspan(skipped)}) {
      if (known.name == finding || (!name.empty() && known.names.match(name) == name.size())) {
        return known;
      }
    }
  }
  std::string phrase;
  for (const std::string_view word : words) phrase.append(phrase.empty() ? "" : " ").append(word);
  return {std::string(finding), {phrase + "|" + phrase + "s"}};
}

bool covers(std::string_view subject, std::string_view other) {
  const Words it(&other, 1);
  const bool is_in_the_lungs =
      has_any(it, {kOpacity, "atelectasis", "consolidation", "edema", "mass", "nodule",
                   "infiltration", "pneumonia", "lung_lesion"});
  if (subject == kAnyAbnormality) {
    return is_in_the_lungs || has_any(it, {"cardiomegaly", "effusion", "pneumothorax"});
  }
  return subject == other || (subject == kOpacity && is_in_the_lungs);
}

}  // namespace ratchet
