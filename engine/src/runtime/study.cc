#include "runtime/study.h"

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

ChosenView frame(const Image& image, int index, const Preprocessing& recipe,
                 const hierarchy::LungFinder* lung_finder) {
  if (lung_finder == nullptr) return {preprocess(image, recipe), index, std::nullopt};
  const auto [lungs, crop] = lung_finder->frame(image);
  return {preprocess_part(image, crop, recipe), index, lungs};
}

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

std::vector<Warning> warnings_about(std::span<const JudgedView> read, bool seeks_lungs) {
  const bool has_frontal = read[0].verdict.is_chest && !read[0].verdict.is_lateral;
  std::vector<Warning> warnings;
  for (const auto& [view, verdict] : read) {
    const std::string name = read.size() > 1 ? concat("View ", view.index + 1, ": ") : "";
    for (const auto& [code, message] : verdict.warnings) {
      if (!has_frontal || code != guard::kWrongView) warnings.push_back({code, name + message});
    }
    // The model has only ever learnt from frontal views that were cropped.
    if (seeks_lungs && !view.lungs && verdict.warnings.empty()) {
      warnings.push_back(
          {"lungs_not_found", name + "No lungs were found in what seems a frontal view, so the "
                                     "report may invent findings. Crop the image to the chest."});
    }
  }
  return warnings;
}

}  // namespace

PreparedStudy prepare_study(std::span<const View> views, const Config& config,
                            const guard::Network& guard_network,
                            const hierarchy::LungFinder* lung_finder) {
  if (views.empty()) fail<ImageError>("a study needs at least one image, but the list is empty.");
  Stopwatch stopwatch;
  const auto images = static_cast<int>(views.size());
  std::vector<JudgedView> candidates;
  candidates.reserve(images);
  for (int i = 0; i < images; ++i) {
    candidates.push_back({frame(views[i].image, i, config.preprocessing, lung_finder),
                          guard::inspect(views[i], guard_network)});
  }
  sort_by_use(candidates);
  const auto read = std::span(candidates).first(std::min(images, config.views));

  PreparedStudy study{{}, images, warnings_about(read, lung_finder != nullptr), 0};
  for (JudgedView& candidate : read) study.views.push_back(std::move(candidate.view));
  study.milliseconds = stopwatch.lap();
  return study;
}

}  // namespace ratchet
