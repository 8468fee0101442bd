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
    return concat("This model reads one view. It read view ", *numbers.begin(), " of ",
                  study.images, ", which looks most like a frontal one, and no other.");
  }
  std::string list;
  for (const int number : numbers) {
    if (!list.empty()) list += number == *numbers.rbegin() ? " and " : ", ";
    list += std::to_string(number);
  }
  return concat("This model reads at most ", numbers.size(), " views. It read views ", list, " of ",
                study.images, ", and no other.");
}

}  // namespace

std::vector<Warning> warnings_about(const Report& report, const PreparedStudy& study) {
  std::vector<Warning> warnings;
  if (study.images > std::ssize(study.views)) {
    warnings.push_back({"views_ignored", say_which_were_read(study)});
  }
  std::ranges::copy(study.warnings, std::back_inserter(warnings));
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
