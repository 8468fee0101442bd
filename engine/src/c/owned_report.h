#pragma once

#include <string>
#include <vector>

#include "ratchet.h"
#include "report/report.h"

namespace ratchet::c {

inline ratchet_text text_of(const std::string& text) { return {text.c_str(), text.size()}; }

// A ratchet_report, with the memory that it points into.
class OwnedReport : public ratchet_report {
 public:
  OwnedReport(Report report, const Config& config, double read_milliseconds);
  OwnedReport(const OwnedReport&) = delete;
  OwnedReport& operator=(const OwnedReport&) = delete;

 private:
  Report report_;
  std::vector<ratchet_sentence> sentences_;
  std::vector<ratchet_warning> warnings_;
  std::vector<ratchet_text> tokens_;
  std::vector<ratchet_box> token_boxes_;
  std::vector<ratchet_bounds> grids_;
  std::vector<ratchet_tag> tags_;
  std::vector<ratchet_regions> regions_;
  std::vector<ratchet_observation> observations_;
  std::vector<int32_t> warning_sentences_;
};

}  // namespace ratchet::c
