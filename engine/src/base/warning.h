#pragma once

#include <optional>
#include <string>

namespace ratchet {

struct Warning {
  std::string code;  // stable, for programs
  std::string message;
  std::optional<int> sentence = std::nullopt;  // the index of the one that it is about
};

}  // namespace ratchet
