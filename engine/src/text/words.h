// English text as clauses of words.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ratchet {

using Words = std::span<const std::string_view>;
using WordSet = std::initializer_list<std::string_view>;

// Not std::tolower, which follows the host program's locale.
std::string lower_case(std::string_view text);

// The words of each sentence or clause of lower-case text. Each of `marks` counts as a word.
std::vector<std::vector<std::string_view>> clauses(std::string_view text,
                                                   std::string_view marks = "");

inline bool has_any(Words words, WordSet set) {
  return std::ranges::find_first_of(words, set) != words.end();
}

// One word of a clause, and its neighbours.
struct Place {
  Words clause;
  size_t index;

  bool is(WordSet set) const { return has_any(clause.subspan(index, 1), set); }
  bool is_last() const { return index + 1 == clause.size(); }
  bool follows(WordSet set, size_t within = 1) const {
    return has_any(clause.first(index).last(std::min(within, index)), set);
  }
  bool precedes(WordSet set, size_t within = 1) const {
    const Words rest = clause.subspan(index + 1);
    return has_any(rest.first(std::min(within, rest.size())), set);
  }
};

// Phrases such as "pleural fluid|effusion*". A word that ends in a star is the start of one.
class Phrases {
 public:
  Phrases(std::string_view alternatives);  // NOLINT(google-explicit-constructor)

  // The length of the longest phrase that `words` begin with, or 0.
  size_t match(Words words) const;
  bool occur_in(Words words) const;

 private:
  std::vector<std::vector<std::string>> phrases_;
};

}  // namespace ratchet
