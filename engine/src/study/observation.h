#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "image/attention_box.h"

namespace ratchet {

// A decoder is told each state by this number.
enum class State : uint8_t { kAbsent, kUncertain, kPresent };
inline constexpr int kStates = 3;

inline const char* name_of(State state) {
  if (state == State::kUncertain) return "uncertain";
  return state == State::kPresent ? "present" : "absent";
}

// Each cell's share of the evidence for a finding, in one view.
struct EvidenceMap {
  int rows;
  int columns;
  std::vector<float> shares;
  GridBounds grid;
  Box seen;  // the part of the view that the network saw
};

// What a model judged of one finding.
struct Observation {
  std::string name;
  float probability;
  State state;
  int image;
  Box box;
  EvidenceMap map;
};

}  // namespace ratchet
