// The one interface between the runtime and the hardware.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>

#include "model/config.h"
#include "runtime/sequence.h"

namespace ratchet {

inline constexpr int kMaxSlots = 16;  // studies in one session
inline constexpr int kMaxRows = 16;   // tokens in one pass

// One input token of a pass. It attends to its slot's image and to positions [0, position], and
// replaces whatever the slot held at `position`. Rows of one slot come in rising position.
struct Row {
  int slot;
  int position;
  int token;
};

// The next row of each sequence that has not stopped.
class Pending {
 public:
  Pending(std::span<Sequence> sequences, const SpecialTokens& tokens);

  std::span<const Row> rows() const { return std::span(rows_).first(count_); }
  Sequence& owner(size_t row) const { return *owners_[row]; }

 private:
  std::array<Row, kMaxSlots> rows_{};
  std::array<Sequence*, kMaxSlots> owners_{};
  size_t count_ = 0;
};

// The first of the largest logits, other than `banned`'s.
int best_except(std::span<const float> logits, int banned);

struct LogitSummary {
  int best;              // the first of the largest logits
  float log_normalizer;  // log(sum(exp(logits))); not finite if the network overflowed
};

// What follows one row. The spans are valid until the session's next call.
struct Prediction {
  std::span<const float> logits;
  LogitSummary summary;
  std::span<const float> attention;  // the last layer's cross-attention, [heads, cells]
};

// The state of one request: activations, and a key/value cache for each slot. One thread at a time
// may use it, and it must not outlive its back end.
class Session {
 public:
  explicit Session(const Config& config) : config_(config) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  // Runs the image network, and projects its output to the slot's cross-attention keys and values.
  virtual void encode(int slot, std::span<const float> pixels) = 0;

  // One pass over the decoder's weights, for several studies, several tokens of one, or both.
  virtual std::span<const Prediction> forward(std::span<const Row> rows) = 0;

  // How it runs, in a few words for a bug report.
  virtual std::string execution() const = 0;

  // Extends each unfinished sequence by up to `steps` tokens. This one chooses tokens on the host
  // between calls of forward(). A device overrides it to run all the steps without coming back.
  virtual void decode(std::span<Sequence> sequences, const GenerateOptions& options, int steps);

 private:
  const Config& config_;
};

// Immutable weights, laid out for one kind of hardware. Safe to share between threads.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::unique_ptr<Session> new_session() const = 0;

  // The number of requests at once beyond which more would add memory and no speed.
  virtual int concurrency() const = 0;

  // How many sessions to make at load rather than during a request.
  virtual int sessions_at_load() const { return 1; }
};

}  // namespace ratchet
