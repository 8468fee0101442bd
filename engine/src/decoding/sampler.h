#pragma once

#include <cstdint>
#include <vector>

#include "backend/prediction.h"
#include "decoding/options.h"

namespace ratchet {

// Draws tokens, filtered as RATCHET's authors do: ties stay, and the token that crosses top_p goes.
class Sampler {
 public:
  Sampler(const Sampling& sampling, int vocabulary_size);

  // A function of its arguments alone, so neither batches nor drafts can change a draw.
  int draw(const Prediction& prediction, int banned, uint64_t seed, int position);

 private:
  void keep_top_k(std::span<const float> logits, int banned);
  void keep_top_p();

  Sampling sampling_;
  std::vector<float> weights_;  // probabilities, scaled so that the largest is 1
  std::vector<float> ranked_;
};

}  // namespace ratchet
