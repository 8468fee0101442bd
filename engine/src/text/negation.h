// What denies or doubts a mention in an English report, and how far that reaches.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/words.h"

namespace ratchet {

enum class Stance : uint8_t { kDenied, kDoubted, kAsserted };

// In lower case, and without the line breaks that only wrap a sentence.
std::string unwrapped(std::string_view text);

// The stretches of such a text across whose ends neither a denial nor a doubt reaches. They lack
// advice, what the text declines to judge, and adverbs that only stress a cue.
std::vector<std::vector<std::string_view>> parts_of(std::string_view text);

// Whether these words deny what follows them.
bool denies(Words before);

// On the mention that takes up [begin, end) of a part.
Stance stance_at(Words part, size_t begin, size_t end);

}  // namespace ratchet
