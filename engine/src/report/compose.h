#pragma once

#include "report/report.h"
#include "study/study.h"
#include "text/vocabulary.h"

namespace ratchet {

// All of the report but its timings.
// `is_whole` is false for a text that was given, and not written by the model.
Report compose_report(const Sequence& sequence, const PreparedStudy& study, Assessment assessment,
                      const Config& config, const Vocabulary& vocabulary, bool is_whole);

}  // namespace ratchet
