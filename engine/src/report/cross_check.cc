#include "report/cross_check.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>

#include "base/error.h"
#include "text/claims.h"

namespace ratchet {
namespace {

constexpr const char* kContradicted = "contradicted";
constexpr const char* kUnsupported = "unsupported_claim";

struct Judgement {
  const Observation* observation;
  std::string subject;
  bool is_own;  // the decoder was told it, where a second reader's is an opinion
};

std::string spoken(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string describe(const Judgement& judgement) {
  const Observation& seen = *judgement.observation;
  return concat(spoken(seen.name), " is ", name_of(seen.state), " (",
                std::lround(100 * seen.probability), "%", judgement.is_own ? "" : ", second reader",
                ")");
}

// A list in words, in which nothing comes twice.
class Reasons {
 public:
  void add(const std::string& reason) {
    if (seen_.insert(reason).second) text_ += (text_.empty() ? "" : ", and ") + reason;
  }
  bool empty() const { return text_.empty(); }
  const std::string& text() const { return text_; }

 private:
  std::set<std::string> seen_;
  std::string text_;
};

// The warning that a claim earns from one observation, if any.
const char* verdict(Stance stance, const Judgement& judgement) {
  const State state = judgement.observation->state;
  if (state == State::kUncertain) {
    if (stance == Stance::kDoubted) return nullptr;
    return judgement.is_own ? kContradicted : kUnsupported;
  }
  if (stance == Stance::kDoubted && !judgement.is_own) return nullptr;
  return stance == (state == State::kPresent ? Stance::kAsserted : Stance::kDenied) ? nullptr
                                                                                    : kContradicted;
}

// "Cardiomegaly without acute disease" does not deny the cardiomegaly.
bool is_excepted(const std::string& subject, const Claim& claim, std::span<const Claim> sentence) {
  return subject != claim.subject && std::ranges::any_of(sentence, [&](const Claim& other) {
           return other.subject == subject && other.stance != Stance::kDenied;
         });
}

class Checker {
 public:
  explicit Checker(const Assessment& assessment) {
    for (const Observation& seen : assessment.observations) add(seen, true);
    for (const Observation& seen : assessment.second_opinions) add(seen, false);
  }

  void check_sentence(int index, const std::string& text, std::vector<Warning>& warnings) {
    Reasons contradicted;
    Reasons unsupported;
    const std::vector<Claim> claims = read_claims(text, subjects_);
    for (const Claim& claim : claims) {
      if (claim.subject == kAnyAbnormality && text.find("findings assessed") == std::string::npos) {
        add_unjudged(unsupported);
      }
      const std::vector<Judgement> judges = judges_of(claim);
      if (judges.empty()) unsupported.add("nothing judged " + spoken(claim.subject));
      for (const Judgement& judge : judges) {
        named_.insert(judge.subject);
        if (!judge.is_own && is_excepted(judge.subject, claim, claims)) continue;
        if (const char* code = verdict(claim.stance, judge)) {
          (code == kContradicted ? contradicted : unsupported).add(describe(judge));
        }
      }
      if (const auto detail =
              claim.stance == Stance::kDenied ? std::nullopt : cue_of_detail(text)) {
        unsupported.add(concat("nothing judged a side, place or size ('", *detail, "')"));
      }
    }
    if (!contradicted.empty()) {
      warnings.push_back({kContradicted,
                          concat("Do not rely on \"", text, "\": ", contradicted.text(), "."),
                          index});
    }
    if (!unsupported.empty()) {
      warnings.push_back(
          {kUnsupported, concat("Check \"", text, "\": ", unsupported.text(), "."), index});
    }
  }

  // Call it after every sentence.
  void check_omissions(std::vector<Warning>& warnings) const {
    for (const bool is_own : {true, false}) {
      Reasons omitted;
      const State least = is_own ? State::kUncertain : State::kPresent;
      for (const Judgement& each : judgements_) {
        if (each.is_own == is_own && each.observation->state >= least &&
            !named_.contains(each.subject)) {
          omitted.add(describe(each));
        }
      }
      if (omitted.empty()) continue;
      warnings.push_back({is_own ? kContradicted : "unreported_finding",
                          concat("The text leaves out that ", omitted.text(), ".")});
    }
  }

 private:
  void add(const Observation& seen, bool is_own) {
    subjects_.push_back(subject_of_finding(seen.name));
    judgements_.push_back({&seen, subjects_.back().name, is_own});
  }

  // An all-clear speaks of these too.
  void add_unjudged(Reasons& reasons) const {
    for (const char* grave : {"pneumothorax", "effusion", "consolidation", "edema", "mass"}) {
      if (std::ranges::count(judgements_, grave, &Judgement::subject) == 0) {
        reasons.add(concat("nothing judged ", grave));
      }
    }
  }

  std::vector<Judgement> judges_of(const Claim& claim) const {
    std::vector<Judgement> judges;
    const auto add_those_of = [&](std::string_view subject) {
      std::ranges::copy_if(judgements_, std::back_inserter(judges), [&](const Judgement& each) {
        return claim.stance == Stance::kDenied ? covers(subject, each.subject)
                                               : subject == each.subject;
      });
    };
    add_those_of(claim.subject);
    // Many reports use the two words alike.
    if (judges.empty() && claim.subject == "infiltration") add_those_of("consolidation");
    return judges;
  }

  std::vector<Subject> subjects_;
  std::vector<Judgement> judgements_;
  std::set<std::string> named_;
};

}  // namespace

std::vector<Warning> cross_check(const Report& report, bool is_whole) {
  const Assessment& assessment = report.assessment;
  if (assessment.observations.empty() && assessment.second_opinions.empty()) return {};
  Checker checker(assessment);
  std::vector<Warning> warnings;
  for (int index = 0; index < std::ssize(report.sentences); ++index) {
    checker.check_sentence(index, report.sentences[index].text, warnings);
  }
  if (is_whole) checker.check_omissions(warnings);
  return warnings;
}

}  // namespace ratchet
