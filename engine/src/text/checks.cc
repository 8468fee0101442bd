#include "text/checks.h"

#include <algorithm>
#include <set>
#include <vector>

#include "text/words.h"

namespace ratchet {
namespace {

constexpr size_t kShortestLoop = 16;  // bytes; "T1 T1 T1" is a stutter
constexpr size_t kLongPassage = 80;   // bytes; twice in a row is enough for one of these

// Whether `length` bytes in a row each equal the byte `period` later.
bool has_echo(std::string_view text, size_t period, size_t length) {
  for (size_t begin = 0; begin + length + period <= text.size();) {
    size_t end = begin + length;  // from the far end, so that one mismatch skips the whole window
    while (end > begin && text[end - 1] == text[end - 1 + period]) --end;
    if (end == begin) return true;
    begin = end;
  }
  return false;
}

// "Unchanged", "has been removed": only an earlier study could show it.
bool tells_of_change(const Place& word) {
  if (word.is({"interval"})) {
    return !word.follows({"short", "acromiohumeral", "atlantodental"}) &&
           !word.precedes({"follow", "followup"});
  }
  if (word.is({"change", "changed"})) {
    return word.follows({"no", "not", "little", "significant", "significantly", "relevant"});
  }
  if (word.is({"cleared", "decreased", "enlarged", "grown", "increased"})) {
    // "The patient has enlarged hila" only describes.
    return word.follows({"has", "have"}, 2) && (!word.is({"enlarged"}) || word.is_last());
  }
  if (word.is({"larger", "smaller"})) return word.is_last() && word.follows({"is", "are"}, 2);
  if (word.is({"advanced", "removed", "repositioned", "withdrawn"})) return word.follows({"been"});
  if (word.is({"similar"})) return word.index == 0 || word.follows({"grossly"});
  if (word.is({"previously"})) return !word.precedes({"healed", "treated", "resected"});
  if (word.is({"longer"})) return word.follows({"no"});
  if (word.is({"before"})) return word.follows({"as", "than"});
  return word.is({"again", "continues", "persist", "persistent", "persists", "redemonstrated",
                  "redemonstration", "reidentified", "remain", "remains", "stable", "still",
                  "unchanged"}) ||
         word.is({"improved", "improvement", "improving", "new", "newly", "now", "progressed",
                  "reaccumulation", "resolved", "worsened", "worsening"});
}

// "The prior chest radiograph", "compared to", "similar to prior".
bool names_a_study(const Place& word) {
  if (word.follows({"no", "without", "absence", "for"}, 2)) return false;
  if (word.is({"compared", "comparison"})) {
    return !word.precedes({"none", "left", "right", "contralateral", "other", "opposite"}, 3);
  }
  if (word.is({"since"})) return !word.precedes({"it", "there", "this"});
  if (!word.is({"prior", "priors", "previous", "earlier", "preceding", "recent", "last"})) {
    return false;
  }
  return word.is_last() || word.follows({"decreased", "increased", "on", "similar", "than"}, 2) ||
         (!word.precedes({"to"}) &&
          word.precedes({"ct", "cxr", "exam", "examination", "examinations", "exams", "film",
                         "films", "image", "images", "imaging", "mri", "radiograph", "radiographs",
                         "scan", "studies", "study", "x", "xray"},
                        3));
}

bool is_advice(Words words) {
  return has_any(words, {"advised", "available", "consider", "follow", "followup", "helpful", "if",
                         "recommend", "recommended", "should", "suggested", "useful", "would"});
}

}  // namespace

bool loops(std::string_view text) {
  const std::string lower = lower_case(text) + ' ';  // so that the last turn ends like the others
  for (size_t period = 1; 2 * period <= lower.size(); ++period) {
    const size_t turns = period < kLongPassage ? 3 : 2;
    if (has_echo(lower, period, std::max(turns * period, kShortestLoop) - period)) return true;
  }
  std::multiset<std::vector<std::string_view>> seen;
  return std::ranges::any_of(clauses(lower), [&](const auto& clause) {
    return clause.size() > 1 && seen.count(*seen.insert(clause)) == 3;
  });
}

std::optional<std::string> cue_of_prior_study(std::string_view text) {
  const std::string lower = lower_case(text);
  for (const Words clause : clauses(lower)) {
    for (size_t index = 0; index < clause.size(); ++index) {
      const Place word{clause, index};
      // "Stable nodule, follow-up recommended" still compares; "follow up until resolved" does not.
      if ((tells_of_change(word) && !is_advice(clause.first(index))) ||
          (names_a_study(word) && !is_advice(clause))) {
        return std::string(clause[index]);
      }
    }
  }
  return std::nullopt;
}

}  // namespace ratchet
