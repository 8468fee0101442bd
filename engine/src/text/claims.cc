#include "text/claims.h"

#include <algorithm>

namespace ratchet {
namespace {

struct Cues {
  Phrases turn{
      "but|however|although|though|except|otherwise|apart from|aside from|other than|"
      "there is|there are|there has|, with|, the|, and the|, mild|, moderate|, stable|"
      ", unchanged|, persistent"};
  Phrases no_claim{"not assessed|not evaluated|not judged|if|recommend*|evaluat* for"};
  // These only look like denials.
  Phrases still_there{
      "no change|no interval change|no significant change|not changed|no increase|"
      "no significant interval change|not significantly changed|not resolved"};
  Phrases not_excluded{
      "cannot exclude|cannot rule out|can not exclude|not exclude*|not be excluded|"
      "cannot be excluded|cannot be entirely excluded|not entirely excluded|"
      "cannot be ruled out|not be ruled out|not ruled out|not rule out|"
      "difficult to exclude|can t exclude|can t be excluded|can t be ruled out"};
  Phrases denial_before{
      "no|not|nor|neither|without|negative for|free of|clear of|absence of|"
      "resolution of|removal of|resolved"};
  Phrases denial_after{
      "not seen|not identified|not present|not visible|not visualized|not evident|"
      "not appreciated|not demonstrated|not detected|no longer|absent|ruled out|"
      "has resolved|have resolved|has cleared|been removed|is excluded|: none|: no|"
      ": negative"};
  Phrases doubt_before{
      "may|might|could|possibl*|probabl*|likely|question*|suspect*|suspicio*|"
      "suggest*|concern*|versus|vs|equivocal|borderline|uncertain"};
  Phrases doubt_after{"is possible|is suspected|is likely|is uncertain|may be present|versus|vs"};
  Phrases normal{"normal*|unremarkable|clear|intact|sharp|negative"};
  Phrases large{"enlarged|enlargement|widened|widening|large|prominent|borderline"};
  Phrases abnormality{"abnormalit*|disease|process|finding*|patholog*"};
  Phrases whole_study{"chest|study|exam*|radiograph*|film|x ray*|xray*|cardiopulmonary"};
};

const Cues& cues() {
  static const auto& all = *new Cues;  // never destroyed, as the subjects are not
  return all;
}

// Neither a denial nor a doubt reaches from one part of a clause into the next.
std::vector<Words> parts_of(Words clause) {
  std::vector<Words> parts;
  size_t begin = 0;
  for (size_t at = 1; at <= clause.size(); ++at) {
    if (at < clause.size() && cues().turn.match(clause.subspan(at)) == 0) continue;
    parts.push_back(clause.subspan(begin, at - begin));
    begin = at;
  }
  return parts;
}

bool denies(Words before) {
  for (; !before.empty(); before = before.subspan(1)) {
    if (cues().denial_before.match(before) > 0 && cues().still_there.match(before) == 0)
      return true;
  }
  return false;
}

Stance stance_at(Words part, size_t begin, size_t end) {
  const Words before = part.first(begin);
  const Words after = part.subspan(end);
  if (cues().not_excluded.occur_in(before)) return Stance::kDoubted;
  if (denies(before)) return Stance::kDenied;
  if (cues().not_excluded.occur_in(after)) return Stance::kDoubted;
  if (cues().denial_after.occur_in(after)) return Stance::kDenied;
  const bool is_doubted =
      cues().doubt_before.occur_in(before) || cues().doubt_after.occur_in(after);
  return is_doubted ? Stance::kDoubted : Stance::kAsserted;
}

template <typename Entry>
struct Match {
  const Entry* entry = nullptr;
  size_t length = 0;

  void try_each(std::span<const Entry> entries, Words words) {
    for (const Entry& each : entries) {
      if (const size_t found = each.names.match(words); found > length) *this = {&each, found};
    }
  }
};

// "The heart and lungs are normal", "an enlarged heart", "no bony abnormality".
std::optional<Stance> stance_on(const Organ& organ, Words part, size_t begin, size_t end) {
  const size_t near = begin - std::min<size_t>(begin, 3);
  const auto verdict_at = [&](size_t at) -> std::optional<Stance> {
    const Words rest = part.subspan(at);
    if (cues().normal.match(rest) > 0) {
      const Place word{part, at};
      if (word.follows({"not"}) || word.precedes({"of", "for"})) return std::nullopt;
      return Stance::kDenied;
    }
    if (!organ.is_told_by_size || cues().large.match(rest) == 0) return std::nullopt;
    return stance_at(part, std::max(at + 1, begin), std::max(at + 1, end));
  };
  for (size_t at = begin; at-- > near && !Place{part, at}.is({",", "and", "with"});) {
    if (const auto stance = verdict_at(at)) return stance;
  }
  for (size_t at = end; at < part.size() && !Place{part, at}.is({"with", "without"}); ++at) {
    if (const auto stance = verdict_at(at)) return stance;
  }
  if (organ.subject == "low_lung_volumes" && has_any(part, {"low", "decreased", "diminished"})) {
    return stance_at(part, begin, end);
  }
  const bool is_cleared = cues().abnormality.occur_in(part) && denies(part.first(begin));
  return is_cleared ? std::optional(Stance::kDenied) : std::nullopt;
}

// "No acute disease", "a normal chest".
bool calls_all_normal(Words part) {
  for (size_t at = 0; at < part.size(); ++at) {
    if (cues().abnormality.match(part.subspan(at)) > 0 && denies(part.first(at))) return true;
  }
  return cues().normal.occur_in(part) && !has_any(part, {"not"}) &&
         (cues().whole_study.occur_in(part) || part.size() <= 3);
}

void read_part(Words part, std::span<const Subject> more, std::vector<Claim>& claims) {
  const size_t earlier = claims.size();
  for (size_t at = 0; at < part.size();) {
    const Words rest = part.subspan(at);
    Match<Subject> subject;
    subject.try_each(more, rest);
    subject.try_each(known_subjects(), rest);
    Match<Organ> organ;
    organ.try_each(known_organs(), rest);
    if (subject.entry != nullptr) {
      claims.push_back({subject.entry->name, stance_at(part, at, at + subject.length)});
    } else if (organ.entry != nullptr) {
      if (const auto stance = stance_on(*organ.entry, part, at, at + organ.length)) {
        claims.push_back({std::string(organ.entry->subject), *stance});
      }
    }
    at += std::max<size_t>(subject.entry != nullptr ? subject.length : organ.length, 1);
  }
  const bool is_general = claims.size() == earlier || has_any(part, {"cardiopulmonary"});
  if (is_general && calls_all_normal(part)) {
    claims.push_back({std::string(kAnyAbnormality), Stance::kDenied});
  }
}

// What is left of a part without its advice, and without what it declines to judge.
Words claimed_in(Words part) {
  for (size_t at = 0; at < part.size(); ++at) {
    if (cues().no_claim.match(part.subspan(at)) > 0) return part.first(part[at] == "not" ? 0 : at);
  }
  return part;
}

}  // namespace

std::vector<Claim> read_claims(std::string_view text, std::span<const Subject> more) {
  constexpr size_t kLongestPart = 100;  // words; each is compared with all of its part
  const std::string lower = lower_case(text);
  std::vector<Claim> claims;
  for (const Words clause : clauses(lower, ",:")) {
    for (const Words whole : parts_of(clause)) {
      const Words part = claimed_in(whole);
      for (size_t at = 0; at < part.size(); at += kLongestPart) {
        read_part(part.subspan(at, std::min(kLongestPart, part.size() - at)), more, claims);
      }
    }
  }
  return claims;
}

std::optional<std::string> cue_of_detail(std::string_view text) {
  const std::string lower = lower_case(text);
  for (const Words clause : clauses(lower)) {
    const WordSet details = {"left",    "right",    "bilateral",  "bilaterally", "bibasilar",
                             "basilar", "apical",   "lobe",       "lingula",     "small",
                             "large",   "tiny",     "trace",      "minimal",     "mild",
                             "mildly",  "moderate", "moderately", "severe",      "severely",
                             "massive", "cm",       "mm"};
    const auto found = std::ranges::find_first_of(clause, details);
    if (found != clause.end()) return std::string(*found);
  }
  return std::nullopt;
}

}  // namespace ratchet
