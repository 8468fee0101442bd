#include "report/warnings.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/error.h"
#include "text/checks.h"

namespace ratchet {
namespace {

std::string say_which_were_read(const PreparedStudy& study) {
  std::set<int> numbers;
  for (const ChosenView& view : study.views) numbers.insert(view.index + 1);
  if (numbers.size() == 1) {
    return concat("The model read view ", *numbers.begin(), " of ", study.images(),
                  ", which looks most like a frontal one, and no other.");
  }
  std::string list;
  for (const int number : numbers) {
    if (!list.empty()) list += number == *numbers.rbegin() ? " and " : ", ";
    list += std::to_string(number);
  }
  return concat("The model read views ", list, " of ", study.images(), ", and no other.");
}

// An unread lateral view is usual, and must not hide that something else went unread.
std::vector<Warning> about_unread_views(const PreparedStudy& study) {
  if (study.images() == std::ssize(study.views)) return {};
  std::vector<Warning> warnings{{"views_ignored", say_which_were_read(study)}};
  for (int index = 0; index < study.images(); ++index) {
    if (std::ranges::find(study.views, index, &ChosenView::index) != study.views.end()) continue;
    if (study.kinds[index] == ViewKind::kNotChest) {
      warnings.front().message += concat(" View ", index + 1, " is not a chest radiograph.");
    } else if (study.kinds[index] == ViewKind::kFrontal) {
      warnings.push_back(
          {"frontal_ignored", concat("View ", index + 1, " is another frontal exposure, and this ",
                                     "report says nothing of it. Give it as a study of its own.")});
    }
  }
  return warnings;
}

std::vector<Warning> about_ruling_out(const Assessment& assessment, const PreparedStudy& study) {
  const auto* judged = assessment.observations.empty() ? study.for_second_reader.get() : &study;
  if (judged == nullptr || judged->unsuited.empty()) return {};
  return {{"nothing_ruled_out", concat("Nothing was ruled out, because ", judged->unsuited, ".")}};
}

}  // namespace

std::vector<Warning> warnings_about(const Report& report, const PreparedStudy& study) {
  std::vector<Warning> warnings = about_unread_views(study);
  std::ranges::copy(study.warnings, std::back_inserter(warnings));
  std::ranges::copy(about_ruling_out(report.assessment, study), std::back_inserter(warnings));
  std::ranges::copy(report.assessment.warnings, std::back_inserter(warnings));
  if (report.stop_reason == StopReason::kLimit) {
    warnings.push_back(
        {"cut_off", concat("The report stopped at the limit of ", report.tokens.size(),
                           " tokens and may be incomplete. Raise max_tokens.")});
  }
  if (loops(report.text)) {
    warnings.push_back(
        {"repetition", "The report repeats itself, and may have left out findings while it did."});
  }
  if (const auto cue = cue_of_prior_study(report.text)) {
    warnings.push_back(
        {"cites_prior", concat("The report refers to an earlier study ('", *cue,
                               "'), but the model saw none. Check or remove the comparison.")});
  }
  return warnings;
}

}  // namespace ratchet
