// Reads what an English report asserts, doubts and denies, by word lists.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/negation.h"
#include "text/subjects.h"

namespace ratchet {

struct Claim {
  std::string subject;
  Stance stance;
};

// It knows the usual findings of a chest radiograph, and `more`.
std::vector<Claim> read_claims(std::string_view text, std::span<const Subject> more = {});

// A word for a side, a place or a size.
std::optional<std::string> cue_of_detail(std::string_view text);

}  // namespace ratchet
