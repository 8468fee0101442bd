#include "text/sentences.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace ratchet {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::array<std::string_view, 7> kAbbreviations = {"Dr.",  "vs.",  "e.g.",   "i.e.",
                                                            "a.m.", "p.m.", "approx."};

bool is_blank(std::string_view text) {
  return text.find_first_not_of(kSpace) == std::string_view::npos;
}

// Whether `sentence` is complete, given that white space follows it.
bool is_complete(std::string_view sentence) {
  if (sentence.find_last_of(".!?") + 1 != sentence.size()) return false;
  const bool is_list_number = sentence.find_first_not_of("0123456789.") == std::string_view::npos;
  const std::string_view last_word = sentence.substr(sentence.find_last_of(kSpace) + 1);
  return !is_list_number && std::ranges::count(kAbbreviations, last_word) == 0;
}

}  // namespace

std::vector<TokenRange> split_sentences(std::span<const std::string> pieces) {
  std::vector<TokenRange> sentences;
  std::string text;
  size_t begin = 0;
  for (size_t end = 1; end <= pieces.size(); ++end) {
    text += pieces[end - 1];
    if (is_blank(text)) {
      // An empty piece is the start of a character that the next one completes.
      if (!pieces[end - 1].empty()) begin = end;
      continue;
    }
    if (end == pieces.size() ||
        (pieces[end].find_first_of(kSpace) == 0 && is_complete(trim(text)))) {
      sentences.push_back({begin, end});
      begin = end;
      text.clear();
    }
  }
  return sentences;
}

std::string join(std::span<const std::string> pieces) {
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

std::string trim(const std::string& text) {
  if (is_blank(text)) return {};
  const size_t first = text.find_first_not_of(kSpace);
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

}  // namespace ratchet
