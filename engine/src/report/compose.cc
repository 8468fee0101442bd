#include "report/compose.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "report/cross_check.h"
#include "report/evidence.h"
#include "report/warnings.h"

namespace ratchet {
namespace {

void add_sections(Report& report, int impression_token) {
  const std::span<const std::string> tokens = report.tokens;
  const auto findings_length = static_cast<size_t>(
      std::ranges::find(report.token_ids, impression_token) - report.token_ids.begin());
  report.findings = trim(join(tokens.first(findings_length)));
  report.impression = trim(join(tokens.subspan(std::min(findings_length + 1, tokens.size()))));
}

}  // namespace

Report compose_report(const Sequence& sequence, const PreparedStudy& study, Assessment assessment,
                      const Config& config, const Vocabulary& vocabulary, bool is_whole) {
  Report report{};
  report.token_ids = sequence.tokens;
  report.tokens = vocabulary.decode(sequence.tokens);
  report.text = join(report.tokens);
  report.logprobs = sequence.logprobs;
  report.images = study.images();
  report.stop_reason = sequence.stop.value_or(StopReason::kLimit);
  report.passes = sequence.passes;
  report.assessment = std::move(assessment);
  if (config.tokens.impression) add_sections(report, *config.tokens.impression);
  add_evidence(report, sequence.attention, study, config);
  report.warnings = warnings_about(report, study);
  std::ranges::copy(cross_check(report, is_whole), std::back_inserter(report.warnings));
  return report;
}

}  // namespace ratchet
