#include "text/words.h"

namespace ratchet {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = 'A' <= c && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::vector<std::vector<std::string_view>> clauses(std::string_view text, std::string_view marks) {
  std::vector<std::vector<std::string_view>> result(1);
  size_t begin = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ' ';
    if (('a' <= c && c <= 'z') || ('0' <= c && c <= '9') || c == '_') continue;
    if (begin < i) result.back().push_back(text.substr(begin, i - begin));
    if (marks.find(c) != std::string_view::npos) result.back().push_back(text.substr(i, 1));
    begin = i + 1;
    if (c == '\n' || (c == ' ' && i > 0 && (text[i - 1] == '.' || text[i - 1] == ';'))) {
      result.emplace_back();
    }
  }
  return result;
}

Phrases::Phrases(std::string_view alternatives) : phrases_{{""}} {
  for (const char c : alternatives) {
    if (c == '|') {
      phrases_.push_back({""});
    } else if (c == ' ') {
      phrases_.back().emplace_back();
    } else {
      phrases_.back().back() += c;
    }
  }
}

size_t Phrases::match(Words words) const {
  const auto fits = [](std::string_view pattern, std::string_view word) {
    if (!pattern.ends_with('*')) return word == pattern;
    return word.starts_with(pattern.substr(0, pattern.size() - 1));
  };
  size_t longest = 0;
  for (const std::vector<std::string>& phrase : phrases_) {
    if (phrase.size() <= words.size() &&
        std::equal(phrase.begin(), phrase.end(), words.begin(), fits)) {
      longest = std::max(longest, phrase.size());
    }
  }
  return longest;
}

bool Phrases::occur_in(Words words) const {
  for (; !words.empty(); words = words.subspan(1)) {
    if (match(words) > 0) return true;
  }
  return false;
}

}  // namespace ratchet
