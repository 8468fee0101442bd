#pragma once

#include "report/report.h"
#include "study/study.h"
#include "text/vocabulary.h"

namespace ratchet {

// All of the report but its timings.
Report compose_report(const Sequence& sequence, const PreparedStudy& study, Assessment assessment,
                      const Config& config, const Vocabulary& vocabulary);

}  // namespace ratchet
