#pragma once

#include <ratchet.h>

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

// Writes a report if the views and options are accepted, and checks that it makes sense.
inline void run_study(const ratchet_model* model, std::span<const ratchet_image> views,
                      const ratchet_generate_options& options) {
  ratchet_study* study = nullptr;
  const ratchet_report* report = nullptr;
  if (succeeded(ratchet_study_create(model, views.data(), views.size(), 0, &study)) &&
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
  }
  ratchet_report_free(report);
  ratchet_study_free(study);
}
