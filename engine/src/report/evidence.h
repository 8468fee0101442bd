#pragma once

#include "report/report.h"
#include "study/study.h"

namespace ratchet {

// Gives a report that has its tokens the attention maps, the boxes and the sentences.
void add_evidence(Report& report, const AttentionLog& attention, const PreparedStudy& study,
                  const Config& config);

}  // namespace ratchet
