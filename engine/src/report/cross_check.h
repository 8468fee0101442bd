// Holds a report's words against what was judged. It never changes them.
#pragma once

#include <vector>

#include "report/report.h"

namespace ratchet {

// Only a whole report must name every finding that is not ruled out.
std::vector<Warning> cross_check(const Report& report, bool is_whole);

}  // namespace ratchet
