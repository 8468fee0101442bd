#pragma once

#include <ratchet.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <span>

inline void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "%s. The last error: %s\n", what, ratchet_last_error());
  std::abort();
}

// Bad input must be named for what it is, and never come back as an internal error.
inline bool succeeded(ratchet_status status) {
  require(status <= RATCHET_MODEL_ERROR, "unexpected status");
  return status == RATCHET_OK;
}

inline void check_assessment(const ratchet_report& report, std::span<const ratchet_image> views) {
  const auto is_probability = [](float p) { return 0 <= p && p <= 1; };
  require(is_probability(*report.abnormality), "the abnormality is no probability");
  for (const ratchet_tag& tag : std::span(report.tags, report.tag_count)) {
    require(is_probability(tag.probability), "a tag has no probability");
  }
  for (size_t i = 0; i < views.size(); ++i) {
    const auto is_inside = [&](const ratchet_box& box) {
      return 0 <= box.left && box.left <= box.right && box.right <= views[i].columns &&
             0 <= box.top && box.top <= box.bottom && box.bottom <= views[i].rows;
    };
    const auto& [lungs, crop, patches, patch_map] = report.regions[i];
    require(is_inside(lungs) && is_inside(crop) && std::ranges::all_of(patches, is_inside),
            "a region lies outside its view");
    require(std::ranges::all_of(patch_map, is_probability), "a patch has no probability");
  }
}

// Writes a report if the views and options are accepted, and checks that it makes sense.
inline void run_study(const ratchet_model* model, std::span<const ratchet_image> views,
                      const ratchet_generate_options& options) {
  ratchet_study* study = nullptr;
  const ratchet_report* report = nullptr;
  if (succeeded(ratchet_study_create(model, views.data(), views.size(), RATCHET_LENIENT, &study)) &&
      succeeded(ratchet_generate(&study, 1, &options, &report))) {
    [[maybe_unused]] static const int once = std::fputs("An input was accepted.\n", stderr);
    for (const float logprob : std::span(report->logprobs, report->token_count)) {
      require(!std::isnan(logprob), "a log-probability is NaN");
    }
    for (const ratchet_sentence& sentence : std::span(report->sentences, report->sentence_count)) {
      const auto [left, top, right, bottom] = sentence.box;
      const ratchet_image& view = views[sentence.image];
      require(0 <= left && left < right && right <= view.columns, "a box is too wide or empty");
      require(0 <= top && top < bottom && bottom <= view.rows, "a box is too tall or empty");
    }
    if (report->abnormality != nullptr) check_assessment(*report, views);
  }
  ratchet_report_free(report);
  ratchet_study_free(study);
}
