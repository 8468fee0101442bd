#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/model.h"

namespace ratchet {

// Throws std::invalid_argument for options that `config` cannot honour.
void check_options(const GenerateOptions& options, const Config& config);

// The writing of up to kMaxSlots reports, which share each pass over the weights. Construction
// encodes the images. One thread at a time may use it, and the model must outlive it.
class Generation {
 public:
  Generation(const Model& model, std::vector<ChosenView> views, const GenerateOptions& options,
             SessionPool::Admission admission = SessionPool::Admission::kWaitForTurn);

  // Decodes until the first study has new text, and returns it; nothing once that is complete.
  std::optional<std::string> next_text();

  // Decodes whatever is left.
  std::vector<Report> finish();

 private:
  void advance(int steps);

  const Model& model_;
  std::vector<ChosenView> views_;
  GenerateOptions options_;
  SessionPool::Lease session_;  // held until every sequence has stopped
  std::vector<Sequence> sequences_;
  std::vector<Timings> timings_;
  size_t streamed_bytes_ = 0;
};

}  // namespace ratchet
