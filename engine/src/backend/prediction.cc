#include "backend/prediction.h"

#include <cmath>

#include "base/error.h"

namespace ratchet {

int Prediction::best_except(int banned) const {
  if (summary.best != banned) return summary.best;
  int best = banned == 0 ? 1 : 0;
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (token != banned && logits[token] > logits[best]) best = token;
  }
  return best;
}

bool Prediction::has_rival(int token, float margin) const {
  const float own = logits[token];
  int near = 0;  // without a branch, so that the loop vectorises
  for (const float logit : logits) near += static_cast<int>(std::abs(logit - own) < margin);
  return near > 1;
}

void Prediction::require_finite(int position) const {
  if (!std::isfinite(summary.log_normalizer)) {
    fail<ModelError>("the network overflowed at token ", position + 1,
                     ", so its weights cannot be right. Use another checkpoint, or on a GPU try ",
                     "precision fp32.");
  }
}

}  // namespace ratchet
