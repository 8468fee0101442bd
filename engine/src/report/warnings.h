#pragma once

#include <vector>

#include "report/report.h"
#include "study/study.h"

namespace ratchet {

// Those about the input, then the assessment's, and then those about the text.
std::vector<Warning> warnings_about(const Report& report, const PreparedStudy& study);

}  // namespace ratchet
