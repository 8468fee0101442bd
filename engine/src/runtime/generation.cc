#include "runtime/generation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"
#include "text/sentences.h"

namespace ratchet {

void check_options(const GenerateOptions& options, const Config& config) {
  if (options.max_tokens < 1 || options.max_tokens > config.decoder.positions) {
    fail<std::invalid_argument>("max_tokens must be from 1 to ", config.decoder.positions,
                                " for this model, but got ", options.max_tokens, ".");
  }
  if (options.min_tokens < 0 || options.min_tokens > options.max_tokens) {
    fail<std::invalid_argument>("min_tokens must be from 0 to max_tokens (", options.max_tokens,
                                "), but got ", options.min_tokens, ".");
  }
}

Generation::Generation(const Model& model, std::vector<ChosenView> views,
                       const GenerateOptions& options, SessionPool::Admission admission)
    : model_(model), views_(std::move(views)), options_(options) {
  check_options(options, model.config());
  if (views_.empty() || views_.size() > kMaxSlots) {
    fail<std::invalid_argument>("a batch holds 1 to ", kMaxSlots, " studies, but got ",
                                views_.size(), ".");
  }
  session_ = model.sessions().acquire(admission);
  Stopwatch stopwatch;
  for (const ChosenView& view : views_) {
    const int slot = static_cast<int>(sequences_.size());
    Sequence& sequence = sequences_.emplace_back();
    sequence.slot = slot;
    sequence.tokens.reserve(options.max_tokens);
    sequence.logprobs.reserve(options.max_tokens);
    sequence.attention.reserve(options.max_tokens * model.config().attention_size());
    session_->encode(slot, view.input.pixels);
    timings_.push_back({.preprocess = view.milliseconds, .encode = stopwatch.lap()});
  }
}

std::optional<std::string> Generation::next_text() {
  const Sequence& sequence = sequences_.front();
  while (true) {
    const std::string text = join(model_.vocabulary().decode(sequence.tokens, !sequence.stop));
    if (text.size() > streamed_bytes_) {
      return text.substr(std::exchange(streamed_bytes_, text.size()));
    }
    if (sequence.stop) return std::nullopt;
    advance(1);
  }
}

std::vector<Report> Generation::finish() {
  advance(options_.max_tokens);
  std::vector<Report> reports;
  reports.reserve(views_.size());
  for (size_t i = 0; i < views_.size(); ++i) {
    reports.push_back(compose_report(sequences_[i], views_[i], timings_[i], model_.config(),
                                     model_.vocabulary()));
  }
  return reports;
}

void Generation::advance(int steps) {
  if (!session_) return;
  Stopwatch stopwatch;
  try {
    session_->decode(sequences_, options_, steps);
  } catch (const ModelError& error) {
    fail<ModelError>(model_.path().string(), ": ", error.what());
  }
  const double elapsed = stopwatch.lap();
  for (Timings& timings : timings_) timings.decode += elapsed;
  if (std::ranges::all_of(sequences_, [](const Sequence& s) { return s.stop.has_value(); })) {
    session_.reset();
  }
}

}  // namespace ratchet
