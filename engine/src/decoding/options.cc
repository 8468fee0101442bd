#include "decoding/options.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "backend/backend.h"
#include "base/error.h"

namespace ratchet {
namespace {

void check_sampling(const Sampling& sampling) {
  if (!std::isnormal(sampling.temperature) || sampling.temperature < 0) {
    fail<std::invalid_argument>("temperature must be a finite number above 0, but got ",
                                sampling.temperature, ".");
  }
  if (sampling.top_k < 0) {
    fail<std::invalid_argument>("top_k must be 1 or more, or 0 for no filter, but got ",
                                sampling.top_k, ".");
  }
  if (std::isnan(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1) {
    fail<std::invalid_argument>("top_p must be from 0 to 1, but got ", sampling.top_p, ".");
  }
}

void check_prefix(const GenerateOptions& options, const Config& config) {
  const auto length = std::ssize(options.prefix);
  if (options.only_prefix && (length < 1 || length > options.max_tokens)) {
    fail<std::invalid_argument>("the text must have 1 to ", options.max_tokens,
                                " tokens for this model, but has ", length, ".");
  }
  if (length > options.max_tokens) {
    fail<std::invalid_argument>("the prefix has ", length, " tokens, which count towards ",
                                "max_tokens (", options.max_tokens, "). Raise max_tokens.");
  }
  for (const int token : options.prefix) {
    if (token < 0 || token >= config.decoder.vocabulary_size || token == config.tokens.end) {
      fail<std::invalid_argument>("the prefix holds ", token, ", which is not a token of text.");
    }
  }
}

}  // namespace

GenerateOptions default_options(const Config& config) {
  GenerateOptions options;
  if (config.writes()) options.max_tokens = std::min(options.max_tokens, config.decoder.positions);
  return options;
}

void check_options(const GenerateOptions& options, const Config& config) {
  if (!config.writes()) {
    if (options.prefix.empty() && !options.only_prefix) return;
    fail<std::invalid_argument>("this model is a classifier, and takes no text.");
  }
  if (options.max_tokens < 1 || options.max_tokens > config.decoder.positions) {
    fail<std::invalid_argument>("max_tokens must be from 1 to ", config.decoder.positions,
                                " for this model, but got ", options.max_tokens, ".");
  }
  if (options.min_tokens < 0 || options.min_tokens > options.max_tokens) {
    fail<std::invalid_argument>("min_tokens must be from 0 to max_tokens (", options.max_tokens,
                                "), but got ", options.min_tokens, ".");
  }
  if (options.beam_size < 1 || options.beam_size > kMaxSlots) {
    fail<std::invalid_argument>("beam_size must be from 1 to ", kMaxSlots, ", but got ",
                                options.beam_size, ".");
  }
  if (options.beam_size > 1 && options.sampling) {
    fail<std::invalid_argument>(
        "beam search does not sample. Give either beam_size, or temperature, top_k and top_p.");
  }
  if (options.sampling) check_sampling(*options.sampling);
  check_prefix(options, config);
}

}  // namespace ratchet
