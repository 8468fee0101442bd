// What an English chest report can speak of.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/words.h"

namespace ratchet {

// Subjects that stand for several findings.
inline constexpr std::string_view kAnyAbnormality = "acute_disease";
inline constexpr std::string_view kOpacity = "opacity";

struct Subject {
  std::string name;
  Phrases names;  // that assert it, unless they are denied
};

// An organ that a report calls normal, which denies `subject`, or large, which may assert it.
struct Organ {
  std::string_view subject;
  Phrases names;
  bool is_told_by_size = false;
};

std::span<const Subject> known_subjects();
std::span<const Organ> known_organs();

// A model's finding, such as "pleural_effusion", as a known subject or else as one of its own.
Subject subject_of_finding(std::string_view finding);

// Whether to deny `subject` is to deny `other` too, as "clear lungs" denies a mass.
bool covers(std::string_view subject, std::string_view other);

}  // namespace ratchet
