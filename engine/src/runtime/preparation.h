#pragma once

#include <span>

#include "guard/guard.h"
#include "study/reader.h"

namespace ratchet {

// Which doubts about its images keep a study from being read.
enum class Refuse { kNothing, kNotChest, kAnyDoubt };

// Frames and inspects each view, and keeps the `most_views` that are of most use.
PreparedStudy prepare_study(std::span<const View> views, int most_views, Refuse refuse,
                            const StudyReader& reader, const guard::Guard& guard);

}  // namespace ratchet
