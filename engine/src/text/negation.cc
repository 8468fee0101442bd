#include "text/negation.h"

#include <algorithm>

namespace ratchet {
namespace {

constexpr size_t kLongestPart = 100;  // words; each is compared with all of its part
constexpr size_t kLongestLabel = 30;  // bytes, before the colon of "Pleural spaces:"

struct Cues {
  Phrases turn{
      "but|however|although|though|except|otherwise|apart from|aside from|other than|there is|"
      "there are|there has|, with|, the|, and the|, no|, and no|, mild|, moderate|, stable|, new|"
      ", unchanged|, persistent|with residual|with persistent|with new|with small|with a"};
  Phrases size{"small|large|minimal|trace|tiny"};
  Phrases advice{"if|recommend*|evaluate for"};
  Phrases not_judged{"not assessed|not evaluated|not judged"};
  Phrases not_excluded{
      "cannot exclude|cannot rule out|not exclude*|not be excluded|cannot be excluded|"
      "cannot be ruled out|not be ruled out|not ruled out|not rule out|difficult to exclude|"
      "unable to exclude|t exclude|t rule out|t be excluded|t be ruled out"};
  Phrases denial_before{
      "no|not|nor|neither|without|negative for|free of|clear of|absence of|resolution of|resolved"};
  Phrases change{"change*|increase|decrease|improvement|worsening"};
  Phrases denial_after{
      "not seen|not identified|not present|not visible|not visualized|not visualised|not evident|"
      "not appreciated|not demonstrated|not detected|no longer|absent|ruled out|has resolved|"
      "have resolved|has cleared|is excluded|is negative|: none|: no|: negative"};
  Phrases doubt_before{
      "may|might|could|possibl*|probabl*|likely|question*|suspect*|suspicio*|suggest*|concern*|"
      "versus|vs|equivocal|borderline|uncertain|if any"};
  Phrases doubt_after{"is possible|is suspected|is likely|is uncertain|may be present|versus|vs"};
};

const Cues& cues() {
  static const auto& all = *new Cues;  // never destroyed, as the subjects are not
  return all;
}

bool is_upper(char c) { return 'A' <= c && c <= 'Z'; }
bool is_lower(char c) { return 'a' <= c && c <= 'z'; }

// A blank line, an item of a list, a capitalised word or a label.
bool starts_afresh(std::string_view line) {
  line = line.substr(std::min(line.find_first_not_of(" \t\r"), line.size()), kLongestLabel);
  line = line.substr(0, line.find('\n'));
  if (line.size() < 2) return true;
  const bool is_word = is_upper(line[0]) || is_lower(line[0]) || ('0' <= line[0] && line[0] <= '9');
  const bool is_numbered = line.size() > 2 && (line[1] == '.' || line[1] == ')') && line[2] == ' ';
  const size_t mark = line.find_first_of(":.,");
  return !is_word || is_numbered || (is_upper(line[0]) && is_lower(line[1])) ||
         (mark != std::string_view::npos && line[mark] == ':');
}

// "No pneumothorax, large effusion or edema" is one list, and ", small left effusion" is not.
bool begins_a_part(Words rest) {
  if (rest[0] == "," && rest.size() > 2 && cues().size.match(rest.subspan(1)) > 0) {
    return Place{rest, 2}.is({"left", "right", "bilateral"});
  }
  return cues().turn.match(rest) > 0;
}

Words claimed_in(Words part) {
  for (size_t at = 0; at < part.size(); ++at) {
    const Words rest = part.subspan(at);
    if (cues().advice.match(rest) > 0 && !Place{part, at}.precedes({"any"})) return part.first(at);
    if (cues().not_judged.match(rest) == 0) continue;
    // "No pneumothorax, bones not evaluated" still denies something.
    if (!denies(part.first(at))) return {};
    while (at > 0 && !Place{part, at}.is({",", "and"})) --at;
    return part.first(at);
  }
  return part;
}

// "No significant change in", "partial resolution of".
bool only_looks_like_a_denial(const Place& cue) {
  if (cue.follows(
          {"partial", "partially", "incomplete", "incompletely", "near", "nearly", "almost", "not"},
          2) &&
      cue.is({"resolution", "resolved"})) {
    return true;
  }
  if (cue.precedes({"resolved"})) return true;
  for (size_t at = cue.index + 1; at < std::min(cue.index + 4, cue.clause.size()); ++at) {
    const Place word{cue.clause, at};
    if (cues().change.match(cue.clause.subspan(at)) > 0 &&
        (word.is_last() || word.precedes({"in", "since", "from", ","}) ||
         (word.precedes({"of"}) && !word.is({"changes"})))) {
      return true;
    }
  }
  return false;
}

// "Not present on the previous examination" says that it is new.
bool denies_what_came_before(Words after) {
  for (size_t at = 0; at < after.size(); ++at) {
    if (Place{after, at}.is({"with", "which", "without"})) return false;
    if (const size_t length = cues().denial_after.match(after.subspan(at))) {
      return !Place{after, at + length - 1}.precedes({"previous", "previously", "prior"}, 3);
    }
  }
  return false;
}

}  // namespace

std::string unwrapped(std::string_view text) {
  std::string lower = lower_case(text);
  for (size_t at = lower.find('\n'); at != std::string::npos; at = lower.find('\n', at + 1)) {
    if (!starts_afresh(text.substr(at + 1))) lower[at] = ' ';
  }
  return lower;
}

std::vector<std::vector<std::string_view>> parts_of(std::string_view text) {
  std::vector<std::vector<std::string_view>> parts;
  for (std::vector<std::string_view>& words : clauses(text, ",:")) {
    std::erase_if(words, [](std::string_view word) {
      return has_any({&word, 1}, {"appreciably", "clearly", "completely", "confidently",
                                  "convincingly", "definitely", "definitively", "entirely", "fully",
                                  "now", "radiographically", "totally", "well"});
    });
    const Words clause = words;
    for (size_t begin = 0, end = 1; begin < clause.size(); ++end) {
      if (end < clause.size() && end - begin < kLongestPart &&
          !begins_a_part(clause.subspan(end))) {
        continue;
      }
      const Words part = claimed_in(clause.subspan(begin, end - begin));
      parts.emplace_back(part.begin(), part.end());
      begin = end;
    }
  }
  return parts;
}

bool denies(Words before) {
  bool is_denied = false;
  for (size_t at = 0; at < before.size(); ++at) {
    const Place word{before, at};
    // What follows these is the circumstance, and not what is denied.
    if (word.is({"after", "despite"}) || (word.is({"following"}) && !word.follows({"the"}))) {
      is_denied = false;
    }
    is_denied = is_denied || (cues().denial_before.match(before.subspan(at)) > 0 &&
                              !only_looks_like_a_denial(word));
  }
  return is_denied;
}

Stance stance_at(Words part, size_t begin, size_t end) {
  const Words before = part.first(begin);
  const Words after = part.subspan(end);
  if (cues().not_excluded.occur_in(before)) return Stance::kDoubted;
  if (denies(before)) return Stance::kDenied;
  if (cues().not_excluded.occur_in(after)) return Stance::kDoubted;
  if (denies_what_came_before(after)) return Stance::kDenied;
  const bool is_doubted =
      cues().doubt_before.occur_in(before) || cues().doubt_after.occur_in(after);
  return is_doubted ? Stance::kDoubted : Stance::kAsserted;
}

}  // namespace ratchet
