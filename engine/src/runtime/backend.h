// The one interface between the runtime and the hardware.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/range.h"
#include "runtime/options.h"
#include "runtime/prediction.h"
#include "runtime/sequence.h"

namespace ratchet {

inline constexpr int kMaxSlots = 16;  // studies in one session
inline constexpr int kMaxRows = 16;   // tokens in one pass, unless rough_rows() is more

// One input token of a pass. It attends to its slot's views and to positions [0, position], and
// replaces whatever the slot held at `position`. Rows of one slot come in rising position.
//
// Where a model has impression layers, the first input that is the impression token, at position
// `k`, and all after it run those layers. They attend to themselves from `k` on, and to what the
// other layers made of positions [0, k).
struct Row {
  int slot;
  int position;
  int token;

  bool operator==(const Row&) const = default;
};

// One image of a study. View 0 starts the study in its slot, and any others follow in order.
struct ViewInput {
  int slot;
  int view;
  std::span<const float> pixels;
};

// Which logits a pass must get exactly. Greedy decoding needs only the leaders: the best, the best
// without the end token, and those that weigh in the softmax. The others may then be rough.
// A draft needs none, and its pass may read rough weights, and leave rough keys and values.
enum class Exact : uint8_t { kAll, kLeaders, kNone };

// The state of one request: activations, and a key/value cache for each slot. One thread at a time
// may use it, and it must not outlive its back end.
class Session {
 public:
  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  // Runs the image network on each view, and projects its output to the slot's cross-attention keys
  // and values. A study needs all of its views before its first pass.
  virtual void encode(std::span<const ViewInput> views) = 0;

  // A hierarchical model has these four in place of encode(), and hierarchy/ does the work between
  // them. A result is valid until the session's next call.
  // The encoder's output for one view: [cells, channels].
  virtual std::span<const float> features(std::span<const float> pixels) = 0;
  // From [kPatches, rows, columns] to [kPatches, embedding width].
  virtual std::span<const float> embed_patches(std::span<const float> patches) = 0;
  // As encode(), from the view's memory [cells, width].
  virtual void store_view(int slot, int view, std::span<const float> memory) = 0;
  // Projects [top tags, width] to the keys and values of the tags' attention. It follows the views.
  virtual void store_tags(int slot, std::span<const float> memory) = 0;

  // One pass over the decoder's weights, for several studies, several tokens of one, or both.
  virtual std::span<const Prediction> forward(std::span<const Row> rows, Exact exact) = 0;

  // Makes slot `to` continue the report in `from`. The two agree before `positions`, and nothing
  // after them matters. With position 0 come the views and the tags.
  virtual void copy_slot(int from, int to, Range positions) = 0;

  // The number of rows up to which a pass is cheap enough to fill with drafts.
  virtual int cheap_rows() const = 0;

  // The number of rows up to which a pass checks what rough weights drafted, or 0 without those.
  virtual int rough_rows() const { return 0; }

  // Extends each unfinished sequence greedily by up to `steps` tokens, without coming back to the
  // host in between. Returns false, having done nothing, where there is no such loop.
  virtual bool decode_on_device(std::span<Sequence> /*sequences*/,
                                const GenerateOptions& /*options*/, int /*steps*/) {
    return false;
  }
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

  // How it runs, in a few words for a bug report. The text lives as long as the back end.
  virtual const char* execution() const = 0;

  // Why one of its sessions runs more slowly than it should, if one does.
  virtual std::optional<std::string> slowdown() const { return std::nullopt; }
};

}  // namespace ratchet
