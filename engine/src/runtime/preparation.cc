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
    for (const auto& [code, message] : verdict.warnings) {
      if (!has_frontal || code != guard::kWrongView) warnings.push_back({code, name + message});
    }
    if (const std::optional<Warning>& doubt = view.doubt; doubt && verdict.warnings.empty()) {
      warnings.push_back({doubt->code, name + doubt->message});
    }
  }
  return warnings;
}

}  // namespace

PreparedStudy prepare_study(std::span<const View> views, int most_views, const StudyReader& reader,
                            const guard::Guard& guard) {
  if (views.empty()) fail<ImageError>("a study needs at least one image, but the list is empty.");
  Stopwatch stopwatch;
  const auto images = static_cast<int>(views.size());
  std::vector<JudgedView> candidates;
  candidates.reserve(images);
  for (int i = 0; i < images; ++i) {
    candidates.push_back({reader.frame(views[i].image), guard.inspect(views[i])});
    candidates.back().view.index = i;
  }
  sort_by_use(candidates);
  const auto read = std::span(candidates).first(std::min(images, most_views));

  PreparedStudy study{{}, images, warnings_of_views(read), 0};
  for (JudgedView& candidate : read) study.views.push_back(std::move(candidate.view));
  study.milliseconds = stopwatch.lap();
  return study;
}

}  // namespace ratchet
