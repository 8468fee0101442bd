#pragma once

#include <span>
#include <string>
#include <vector>

namespace ratchet {

// The decoding half of a tokenizer.
class Vocabulary {
 public:
  Vocabulary() = default;
  // Takes the tokens as GPT-2's vocabulary files spell them. With `spaces_between`, a token's
  // space only parts it from its neighbour, and so no text begins or ends with one.
  Vocabulary(std::span<const std::string> spellings, bool spaces_between);

  // Each token's share of the text, as valid UTF-8. A character that is split over tokens goes to
  // the one that completes it, and invalid bytes become U+FFFD. So does an unfinished character at
  // the end, unless `more_follow`.
  std::vector<std::string> decode(std::span<const int> tokens, bool more_follow = false) const;

  // Throws std::invalid_argument for an id that names no token.
  void check_ids(std::span<const int> tokens) const;

 private:
  std::vector<std::string> bytes_;
  bool spaces_between_ = false;
};

}  // namespace ratchet
