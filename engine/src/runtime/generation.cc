#include "runtime/generation.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"
#include "decoding/beam_search.h"
#include "report/compose.h"

namespace ratchet {
namespace {

uint64_t seed_for(const std::optional<Sampling>& sampling) {
  if (!sampling) return 0;
  return sampling->seed ? *sampling->seed : std::random_device()();
}

}  // namespace

Generation::Generation(const Model& model, std::vector<PreparedStudy> studies,
                       GenerateOptions options, SessionPool::Admission admission)
    : model_(model), studies_(std::move(studies)), options_(std::move(options)) {
  check_options(options_, model.config());
  if (studies_.empty() || studies_.size() > kMaxSlots) {
    fail<std::invalid_argument>("a batch holds 1 to ", kMaxSlots, " studies, but got ",
                                studies_.size(), ".");
  }
  session_ = model.sessions().acquire(admission);
  const bool writes = model.config().writes();
  if (writes) {
    router_ = std::make_unique<StackRouter>(*session_, model.config());
    loop_ = std::make_unique<TokenLoop>(*router_, model.config(), model.drafts(), options_);
  }
  for (const PreparedStudy& study : studies_) {
    sequences_.emplace_back(model.config().decoder, writes ? options_.max_tokens : 0).seed =
        seed_for(options_.sampling);
    timings_.push_back({.preprocess = study.milliseconds});
  }
  if (writes && options_.beam_size > 1) return;  // the beams need the slots, so studies take turns
  try {
    encode({0, static_cast<int>(studies_.size())});
  } catch (const ModelError& error) {
    fail<ModelError>(model_.path().string(), ": ", error.what());
  }
  if (writes) return;
  for (Sequence& sequence : sequences_) sequence.stop = StopReason::kEnd;
  session_.reset();
}

std::optional<std::string> Generation::next_text() {
  const Sequence& sequence = sequences_.front();
  while (true) {
    const auto pieces = model_.vocabulary().decode(sequence.tokens, !sequence.stop);
    // The last piece grows if the report ends inside a character, so count bytes, not pieces.
    size_t end = 0;
    for (const std::string& piece : pieces) {
      end += piece.size();
      if (end <= streamed_bytes_) continue;
      return piece.substr(piece.size() - (end - std::exchange(streamed_bytes_, end)));
    }
    if (sequence.stop) return std::nullopt;
    advance(1);
  }
}

std::vector<Report> Generation::finish() {
  advance(options_.max_tokens);
  const bool is_whole = model_.config().writes() && !options_.only_prefix;
  std::vector<Report> reports;
  reports.reserve(studies_.size());
  for (size_t i = 0; i < studies_.size(); ++i) {
    reports.push_back(compose_report(sequences_[i], studies_[i], assessments_[i], model_.config(),
                                     model_.vocabulary(), is_whole));
    reports.back().timings = timings_[i];
  }
  return reports;
}

void Generation::encode(Range studies) {
  Stopwatch stopwatch;
  std::vector<Assessment> assessments = model_.reader().read(
      *session_, std::span(studies_).subspan(studies.begin, studies.size()), options_);
  for (int slot = 0; slot < studies.size(); ++slot) {
    assessments[slot].second_opinions = model_.second_opinions(studies_[studies.begin + slot]);
  }
  const double each_ms = stopwatch.lap() / studies.size();
  for (int slot = 0; slot < studies.size(); ++slot) {
    sequences_[studies.begin + slot].slot = slot;
    assessments_.push_back(std::move(assessments[slot]));
    timings_[studies.begin + slot].encode = each_ms;
  }
}

void Generation::search_beams() {
  for (int study = 0; study < std::ssize(studies_); ++study) {
    Sequence& sequence = sequences_[study];
    encode({study, study + 1});
    Stopwatch stopwatch;
    while (sequence.tokens.size() < options_.prefix.size()) loop_->run({&sequence, 1}, 1);
    if (!sequence.stop) search_beam(*router_, model_.config(), options_, sequence);
    timings_[study].decode = stopwatch.lap();
  }
}

void Generation::advance(int passes) {
  if (!session_) return;
  try {
    if (options_.beam_size > 1) {
      search_beams();
    } else {
      Stopwatch stopwatch;
      loop_->run(sequences_, passes);
      const double elapsed = stopwatch.lap();
      for (Timings& timings : timings_) timings.decode += elapsed;
    }
  } catch (const ModelError& error) {
    fail<ModelError>(model_.path().string(), ": ", error.what());
  }
  if (std::ranges::all_of(sequences_, [](const Sequence& s) { return s.stop.has_value(); })) {
    loop_.reset();
    router_.reset();
    session_.reset();
  }
}

}  // namespace ratchet
