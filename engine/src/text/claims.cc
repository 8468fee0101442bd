#include "text/claims.h"

#include <algorithm>

namespace ratchet {
namespace {

struct Verdicts {
  Phrases normal{"normal*|unremarkable|clear|intact|sharp|negative"};
  Phrases large{
      "enlarged|enlargement|widened|widening|large|larger|prominent|borderline|increased"};
  Phrases abnormality{"abnormalit*|disease|process|finding*|patholog*"};
  Phrases whole_study{"chest|study|exam*|radiograph*|film|x ray*|xray*|cardiopulmonary"};
};

const Verdicts& verdicts() {
  static const auto& all = *new Verdicts;  // never destroyed, as the subjects are not
  return all;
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
    if (verdicts().normal.match(rest) > 0) {
      const Place word{part, at};
      const bool is_of_another = word.is({"clear", "negative"}) && word.precedes({"of", "for"});
      if (word.follows({"not", "than"}) || is_of_another) return std::nullopt;
      return Stance::kDenied;
    }
    if (!organ.is_told_by_size || verdicts().large.match(rest) == 0) return std::nullopt;
    return stance_at(part, std::max(at + 1, begin), std::max(at + 1, end));
  };
  for (size_t at = begin; at > near && !Place{part, at}.follows({",", "and", "with"}); --at) {
    if (const auto stance = verdict_at(at - 1)) return stance;
  }
  for (size_t at = end; at < part.size() && !Place{part, at}.is({"with", "without"}); ++at) {
    if (const auto stance = verdict_at(at)) return stance;
  }
  if (organ.subject == "low_lung_volumes" && has_any(part, {"low", "decreased", "diminished"})) {
    return stance_at(part, begin, end);
  }
  const bool is_cleared = verdicts().abnormality.occur_in(part) && denies(part);
  return is_cleared ? std::optional(Stance::kDenied) : std::nullopt;
}

// "No acute disease", but not "no airspace disease" or "the bones show no acute abnormality".
bool denies_all_disease(Words part) {
  const bool is_of_another_organ =
      has_any(part, {"bone", "bones", "bony", "osseous", "skeletal", "spine", "tissues", "abdomen",
                     "mediastinum", "mediastinal", "heart"}) &&
      !has_any(part, {"cardiopulmonary", "pulmonary", "chest", "intrathoracic"});
  for (size_t at = 0; at < part.size() && !is_of_another_organ; ++at) {
    if (verdicts().abnormality.match(part.subspan(at)) > 0 && denies(part.first(at)) &&
        Place{part, at}.follows({"no", "of", "for", "any", "acute", "active", "significant",
                                 "gross", "abnormal", "radiographic", "cardiopulmonary",
                                 "pulmonary", "lung", "chest", "thoracic", "intrathoracic",
                                 "without", "definite"})) {
      return true;
    }
  }
  return false;
}

// "A normal chest", "negative".
bool calls_all_normal(Words part) {
  return verdicts().normal.occur_in(part) && !has_any(part, {"not"}) &&
         (verdicts().whole_study.occur_in(part) || part.size() <= 3);
}

Stance stance_on(const Subject& subject, Words part, size_t begin, size_t end) {
  const bool is_gone = subject.name == "support_devices" && has_any(part, {"removal", "removed"});
  return is_gone ? Stance::kDenied : stance_at(part, begin, end);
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
      claims.push_back(
          {subject.entry->name, stance_on(*subject.entry, part, at, at + subject.length)});
    } else if (organ.entry != nullptr) {
      if (const auto stance = stance_on(*organ.entry, part, at, at + organ.length)) {
        claims.push_back({std::string(organ.entry->subject), *stance});
      }
    }
    at += std::max<size_t>(subject.entry != nullptr ? subject.length : organ.length, 1);
  }
  if (denies_all_disease(part) || (claims.size() == earlier && calls_all_normal(part))) {
    claims.push_back({std::string(kAnyAbnormality), Stance::kDenied});
  }
}

}  // namespace

std::vector<Claim> read_claims(std::string_view text, std::span<const Subject> more) {
  const std::string plain = unwrapped(text);
  std::vector<Claim> claims;
  for (const Words part : parts_of(plain)) read_part(part, more, claims);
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
