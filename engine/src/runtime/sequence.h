#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "hierarchy/assessment.h"
#include "model/config.h"

namespace ratchet {

enum class StopReason : uint8_t { kEnd, kLimit };

// The host's record of one report being written. Start and end tokens are not recorded.
struct Sequence {
  int slot = 0;
  uint64_t seed = 0;  // for sampling
  std::optional<Assessment> assessment;
  std::vector<int> tokens;
  std::vector<float> logprobs;
  std::vector<float> attention;  // each token's, as a Prediction has it
  int passes = 0;                // over the decoder's weights
  std::optional<StopReason> stop;

  int length() const { return static_cast<int>(tokens.size()); }

  // The decoder's input at position length().
  int last_token(const SpecialTokens& special) const {
    return tokens.empty() ? special.start : tokens.back();
  }

  void append(int token, float logprob, std::span<const float> token_attention) {
    tokens.push_back(token);
    logprobs.push_back(logprob);
    attention.insert(attention.end(), token_attention.begin(), token_attention.end());
  }
};

}  // namespace ratchet
