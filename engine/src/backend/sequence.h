#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "model/config.h"

namespace ratchet {

enum class StopReason : uint8_t { kEnd, kLimit };

// The attention of one prediction after another, each padded with zeros to the longest.
class AttentionLog {
 public:
  AttentionLog(const DecoderConfig& decoder, size_t capacity)
      : stride_(decoder.largest_attention_size()) {
    values_.reserve(capacity * stride_);
  }

  void append(std::span<const float> attention) {
    values_.insert(values_.end(), attention.begin(), attention.end());
    values_.insert(values_.end(), stride_ - attention.size(), 0.0F);
  }

  std::span<const float> operator[](size_t index) const {
    return std::span(values_).subspan(index * stride_, stride_);
  }

 private:
  size_t stride_;
  std::vector<float> values_;
};

// The host's record of one report being written. Start and end tokens are not recorded.
struct Sequence {
  Sequence(const DecoderConfig& decoder, int max_tokens) : attention(decoder, max_tokens) {
    tokens.reserve(max_tokens);
    logprobs.reserve(max_tokens);
  }

  int length() const { return static_cast<int>(tokens.size()); }

  // The decoder's input at position length().
  int last_token(const SpecialTokens& special) const {
    return tokens.empty() ? special.start : tokens.back();
  }

  void append(int token, float logprob, std::span<const float> token_attention) {
    tokens.push_back(token);
    logprobs.push_back(logprob);
    attention.append(token_attention);
  }

  int slot = 0;
  uint64_t seed = 0;  // for sampling
  std::vector<int> tokens;
  std::vector<float> logprobs;
  AttentionLog attention;
  int passes = 0;  // over the decoder's weights
  std::optional<StopReason> stop;
};

}  // namespace ratchet
