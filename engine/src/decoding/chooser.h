#pragma once

#include <cstdint>
#include <optional>

#include "decoding/sampler.h"

namespace ratchet {

// Picks a report's next token, as the options ask.
class Chooser {
 public:
  // `options` must outlive it.
  Chooser(const Config& config, const GenerateOptions& options)
      : options_(options), end_token_(config.tokens.end) {
    if (options.sampling) sampler_.emplace(*options.sampling, config.decoder.vocabulary_size);
  }

  // `length` is the number of tokens before it.
  int choose(const Prediction& prediction, uint64_t seed, int length) {
    if (length < std::ssize(options_.prefix)) return options_.prefix[length];
    const int banned = length < options_.min_tokens ? end_token_ : kNoToken;
    return sampler_ ? sampler_->draw(prediction, banned, seed, length)
                    : prediction.best_except(banned);
  }

 private:
  const GenerateOptions& options_;
  int end_token_;
  std::optional<Sampler> sampler_;
};

}  // namespace ratchet
