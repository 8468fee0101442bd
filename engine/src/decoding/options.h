#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/config.h"

namespace ratchet {

// The filters apply in this order.
struct Sampling {
  float temperature = 1;
  int top_k = 0;                 // 0 for no filter
  float top_p = 1;               // 1 for no filter
  std::optional<uint64_t> seed;  // without one, each report gets its own
};

// Decoding is greedy unless `beam_size` or `sampling` says otherwise.
struct GenerateOptions {
  int max_tokens = 128;
  int min_tokens = 0;  // until there are this many, the end token cannot be chosen
  int beam_size = 1;
  std::optional<Sampling> sampling;
  std::vector<int> prefix;   // the report's first tokens, which count towards both limits
  bool only_prefix = false;  // the report ends with it, which yields the evidence for a given text
  bool draft = true;         // allows speculative decoding, which never changes a result
};

GenerateOptions default_options(const Config& config);

// Throws std::invalid_argument for options that `config` cannot honour.
void check_options(const GenerateOptions& options, const Config& config);

}  // namespace ratchet
