#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoding/token_loop.h"
#include "report/report.h"
#include "runtime/model.h"

namespace ratchet {

// The writing of up to kMaxSlots reports, which share each pass over the weights.
// One thread at a time may use it, and the model must outlive it.
class Generation {
 public:
  Generation(const Model& model, std::vector<PreparedStudy> studies, GenerateOptions options,
             SessionPool::Admission admission = SessionPool::Admission::kWaitForTurn);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  // The first study's next token of text, or nothing once that is complete. Beam search has no
  // text until it has all of it.
  std::optional<std::string> next_text();

  // Decodes whatever is left.
  std::vector<Report> finish();

 private:
  void encode(Range studies);
  void advance(int passes);
  void search_beams();

  const Model& model_;
  std::vector<PreparedStudy> studies_;
  GenerateOptions options_;
  SessionPool::Lease session_;  // held until every sequence has stopped
  std::unique_ptr<StackRouter> router_;
  std::unique_ptr<TokenLoop> loop_;
  std::vector<Sequence> sequences_;
  std::vector<Assessment> assessments_;
  std::vector<Timings> timings_;
  size_t streamed_bytes_ = 0;
};

}  // namespace ratchet
