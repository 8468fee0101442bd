#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace ratchet {

struct GenerateOptions {
  int max_tokens = 128;
  int min_tokens = 0;  // until there are this many, the end token cannot be chosen
};

enum class StopReason : uint8_t { kEnd, kLimit };

// The host's record of one report being written. Start and end tokens are not recorded.
struct Sequence {
  int slot;
  std::vector<int> tokens;
  std::vector<float> logprobs;
  std::vector<float> attention;  // [tokens, heads, cells]
  std::optional<StopReason> stop;

  void append(int token, float logprob, std::span<const float> token_attention) {
    tokens.push_back(token);
    logprobs.push_back(logprob);
    attention.insert(attention.end(), token_attention.begin(), token_attention.end());
  }
};

}  // namespace ratchet
