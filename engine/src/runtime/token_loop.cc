// The greedy token loop on the host.
#include <array>
#include <cmath>

#include "base/error.h"
#include "runtime/backend.h"

namespace ratchet {
namespace {

int best_except(std::span<const float> logits, int banned) {
  int best = banned == 0 ? 1 : 0;
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (token != banned && logits[token] > logits[best]) best = token;
  }
  return best;
}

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
  sequence.tokens.push_back(token);
  sequence.logprobs.push_back(prediction.logits[token] - prediction.summary.log_normalizer);
  sequence.attention.insert(sequence.attention.end(), prediction.attention.begin(),
                            prediction.attention.end());
  if (std::ssize(sequence.tokens) == options.max_tokens) sequence.stop = StopReason::kLimit;
}

}  // namespace

void Session::decode(std::span<Sequence> sequences, const GenerateOptions& options, int steps) {
  static_assert(kMaxSlots <= kMaxRows);
  std::array<Row, kMaxSlots> rows{};
  std::array<Sequence*, kMaxSlots> owners{};
  for (int step = 0; step < steps; ++step) {
    size_t count = 0;
    for (Sequence& sequence : sequences) {
      if (sequence.stop) continue;
      const int last = sequence.tokens.empty() ? config_.tokens.start : sequence.tokens.back();
      owners[count] = &sequence;
      rows[count++] = {sequence.slot, static_cast<int>(sequence.tokens.size()), last};
    }
    if (count == 0) return;
    const std::span<const Prediction> predictions = forward(std::span(rows).first(count));
    for (size_t i = 0; i < count; ++i) {
      extend(*owners[i], predictions[i], options, config_.tokens.end);
    }
  }
}

}  // namespace ratchet
