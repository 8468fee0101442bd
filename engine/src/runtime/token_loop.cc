// The greedy token loop on the host.
#include <cmath>

#include "base/error.h"
#include "runtime/backend.h"

namespace ratchet {
namespace {

void extend(Sequence& sequence, const Prediction& prediction, const GenerateOptions& options,
            int end_token) {
  if (!std::isfinite(prediction.summary.log_normalizer)) {
    fail<ModelError>("the network overflowed at token ", sequence.tokens.size() + 1,
                     ", so its weights cannot be right. Use another checkpoint.");
  }
  int token = prediction.summary.best;
  if (token == end_token) {
    if (std::ssize(sequence.tokens) >= options.min_tokens) {
      sequence.stop = StopReason::kEnd;
      return;
    }
    token = best_except(prediction.logits, end_token);
  }
  sequence.append(token, prediction.logits[token] - prediction.summary.log_normalizer,
                  prediction.attention);
  if (std::ssize(sequence.tokens) == options.max_tokens) sequence.stop = StopReason::kLimit;
}

}  // namespace

int best_except(std::span<const float> logits, int banned) {
  int best = banned == 0 ? 1 : 0;
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (token != banned && logits[token] > logits[best]) best = token;
  }
  return best;
}

Pending::Pending(std::span<Sequence> sequences, const SpecialTokens& tokens) {
  for (Sequence& sequence : sequences) {
    if (sequence.stop) continue;
    const int last = sequence.tokens.empty() ? tokens.start : sequence.tokens.back();
    owners_[count_] = &sequence;
    rows_[count_++] = {sequence.slot, static_cast<int>(sequence.tokens.size()), last};
  }
}

void Session::decode(std::span<Sequence> sequences, const GenerateOptions& options, int steps) {
  static_assert(kMaxSlots <= kMaxRows);
  for (int step = 0; step < steps; ++step) {
    const Pending pending(sequences, config_.tokens);
    if (pending.rows().empty()) return;
    const std::span<const Prediction> predictions = forward(pending.rows());
    for (size_t i = 0; i < predictions.size(); ++i) {
      extend(pending.owner(i), predictions[i], options, config_.tokens.end);
    }
  }
}

}  // namespace ratchet
