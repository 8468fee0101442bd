#include "runtime/preparation.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"
#include "image/frontal_view.h"

namespace ratchet {
namespace {

struct JudgedView {
  ChosenView view;
  guard::Verdict verdict;
};

// The best frontal view, then the best lateral one, and then the rest by their faults.
void sort_by_use(std::vector<JudgedView>& candidates) {
  std::ranges::sort(candidates, {}, [](const JudgedView& c) {
    return std::tuple(c.verdict.penalty, -mirror_symmetry(c.view.input), c.view.index);
  });
  const auto second = candidates.begin() + 1;
  const auto lateral = std::find_if(second, candidates.end(), [](const JudgedView& c) {
    return c.verdict.is_chest && c.verdict.is_lateral;
  });
  if (lateral != candidates.end()) std::rotate(second, lateral, lateral + 1);
}

std::vector<Warning> warnings_of_views(std::span<const JudgedView> read) {
  const bool has_frontal = read[0].verdict.is_chest && !read[0].verdict.is_lateral;
  std::vector<Warning> warnings;
  for (const auto& [view, verdict] : read) {
    const std::string name = read.size() > 1 ? concat("View ", view.index + 1, ": ") : "";
    for (const Warning& warning : verdict.warnings) {
      if (has_frontal && warning.code == guard::kWrongView) continue;
      warnings.push_back({warning.code, name + warning.message});
    }
    if (const std::optional<Warning>& doubt = view.doubt; doubt && verdict.warnings.empty()) {
      warnings.push_back({doubt->code, name + doubt->message});
    }
  }
  return warnings;
}

// Raw values add nothing to the picture that was made of them.
bool is_superseded(const guard::Verdict& verdict, std::span<const JudgedView> all) {
  const auto is_its_picture = [&](const guard::Verdict& other) {
    const bool is_same_view = other.is_chest && other.is_lateral == verdict.is_lateral;
    return !other.is_unprocessed && (is_same_view || !verdict.is_chest);
  };
  return verdict.is_unprocessed && std::ranges::any_of(all, is_its_picture, &JudgedView::verdict);
}

ViewKind kind_of(const JudgedView& judged, std::span<const JudgedView> all) {
  const auto is_same = [&](const JudgedView& other) {
    return other.view.input.pixels == judged.view.input.pixels;
  };
  if (is_superseded(judged.verdict, all)) return ViewKind::kCopy;
  if (!judged.verdict.is_chest) return ViewKind::kNotChest;
  if (std::ranges::any_of(all.first(judged.view.index), is_same)) return ViewKind::kCopy;
  return judged.verdict.is_lateral ? ViewKind::kLateral : ViewKind::kFrontal;
}

// Leaves at least one.
void drop_useless(std::vector<JudgedView>& candidates, Refuse refuse) {
  const bool has_chest =
      std::ranges::any_of(candidates, [](auto& c) { return c.verdict.is_chest; });
  std::vector<bool> is_useless;
  is_useless.reserve(candidates.size());
  for (const JudgedView& each : candidates) {
    is_useless.push_back(is_superseded(each.verdict, candidates) ||
                         (refuse != Refuse::kNothing && has_chest && !each.verdict.is_chest));
  }
  std::erase_if(candidates, [&](const JudgedView& c) { return is_useless[c.view.index]; });
}

std::string all_messages(std::span<const Warning> warnings) {
  std::string text;
  for (const Warning& warning : warnings) text += (text.empty() ? "" : " ") + warning.message;
  return text;
}

std::string why_unsuited(std::span<const Warning> warnings, std::span<const JudgedView> all) {
  if (std::ranges::any_of(all, &guard::Verdict::is_child, &JudgedView::verdict)) {
    return "the patient is under 18 by the DICOM age, and the model is for adults";
  }
  if (warnings.empty()) return "";
  return concat("the model was not made for such a picture (", warnings.front().code, ")");
}

}  // namespace

PreparedStudy prepare_study(std::span<const View> views, int most_views, Refuse refuse,
                            const StudyReader& reader, const guard::Guard& guard) {
  if (views.empty()) fail<ImageError>("a study needs at least one image, but the list is empty.");
  Stopwatch stopwatch;
  std::vector<JudgedView> candidates;
  candidates.reserve(views.size());
  for (int i = 0; i < std::ssize(views); ++i) {
    candidates.push_back({reader.frame(views[i].image), guard.inspect(views[i])});
    candidates.back().view.index = i;
  }
  PreparedStudy study;
  study.kinds.reserve(views.size());
  for (const JudgedView& each : candidates) study.kinds.push_back(kind_of(each, candidates));
  drop_useless(candidates, refuse);
  sort_by_use(candidates);
  const auto read = std::span(candidates).first(std::min<size_t>(candidates.size(), most_views));

  study.warnings = warnings_of_views(read);
  study.unsuited = why_unsuited(study.warnings, candidates);
  if (refuse == Refuse::kAnyDoubt || (refuse == Refuse::kNotChest && !read[0].verdict.is_chest)) {
    study.refusal = all_messages(study.warnings);
  }
  for (JudgedView& candidate : read) study.views.push_back(std::move(candidate.view));
  study.milliseconds = stopwatch.lap();
  return study;
}

}  // namespace ratchet
