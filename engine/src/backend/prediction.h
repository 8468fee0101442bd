#pragma once

#include <span>

namespace ratchet {

inline constexpr int kNoToken = -1;

struct LogitSummary {
  int best;              // the first of the largest logits
  float log_normalizer;  // log(sum(exp(logits))); not finite if the network overflowed
};

// What follows one row of a pass. The spans are valid until the session's next call.
struct Prediction {
  std::span<const float> logits;
  LogitSummary summary;
  // The stack's recorded attention, [heads, rows of the memory]. It is 0 on rows that are not
  // there.
  std::span<const float> attention;

  float logprob(int token) const { return logits[token] - summary.log_normalizer; }

  // The first of the largest logits, other than `banned`'s.
  int best_except(int banned) const;

  // Whether another token's logit lies within `margin` of this one's.
  bool has_rival(int token, float margin) const;

  // Throws ModelError if the network overflowed.
  void require_finite(int position) const;
};

}  // namespace ratchet
