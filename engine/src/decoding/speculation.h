#pragma once

#include <optional>
#include <span>
#include <vector>

#include "decoding/chooser.h"
#include "decoding/stack_router.h"
#include "text/draft_table.h"

namespace ratchet {

// A report's inputs by position: the start token, the tokens so far, and those expected next.
struct Draft {
  const Sequence* sequence = nullptr;
  std::vector<int> inputs;

  int size() const { return static_cast<int>(inputs.size()); }

  // One row for each input from `first` on.
  void add_rows(int first, std::vector<Row>& rows) const;
};

// Speculative decoding. Guesses how reports go on, so that one pass can check many tokens. Recent
// tokens suggest a few. Where the session has rough weights, those check the suggestions and write
// a far longer draft.
class Drafter {
 public:
  // Every argument must outlive the drafter.
  Drafter(StackRouter& router, const Config& config, const DraftTable& table,
          const GenerateOptions& options, Chooser& chooser);

  // Together, the drafts will fit one pass.
  void extend(std::span<Draft> drafts);

  // Hears whether the pass agreed with all of them.
  void learn(bool all_right);

 private:
  Guess likeliest_after(const Draft& draft) const;
  float guess(Draft& draft, int end) const;
  bool add_rough_rows(Draft& draft, int end, int most_rows);
  void write_roughly(std::span<Draft> drafts, int rows_each);
  std::optional<int> next_token(const Draft& draft, const Prediction& prediction);

  StackRouter& router_;
  const Config& config_;
  const DraftTable& table_;
  const GenerateOptions& options_;
  Chooser& chooser_;
  int rough_rows_;  // the length of rough drafts, which shrinks while they prove wrong
  float close_call_;
  std::vector<Row> rows_;
};

}  // namespace ratchet
