#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace ratchet {

struct TokenRange {
  size_t begin;
  size_t end;
};

// Groups a report's token texts into sentences. Blank tokens between sentences belong to none.
std::vector<TokenRange> split_sentences(std::span<const std::string> pieces);

std::string join(std::span<const std::string> pieces);
std::string trim(const std::string& text);

}  // namespace ratchet
