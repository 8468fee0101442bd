#include "decoding/beam_search.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <ranges>
#include <vector>

namespace ratchet {
namespace {

constexpr int kRoot = -1;

// One token in the tree of all reports that were ever in the beam.
struct Node {
  int parent;
  int token;
  float logprob;
};

struct Beam {
  int node;
  int slot;
  double score;  // the sum of its log-probabilities
};

struct Candidate {
  double score;
  int beam;
  int token;
};

class BeamSearch {
 public:
  BeamSearch(StackRouter& router, const Config& config, const GenerateOptions& options,
             Sequence& sequence)
      : router_(router),
        config_(config),
        options_(options),
        sequence_(sequence),
        width_(options.beam_size),
        attention_(config.decoder, width_ * options.max_tokens) {
    nodes_.reserve(width_ * options.max_tokens);
  }

  void run() {
    int position = sequence_.length();
    for (; !beams_.empty() && position < options_.max_tokens; ++position) step(position);
    sequence_.stop = StopReason::kEnd;
    if (!beams_.empty() && offer(beams_[0].node, beams_[0].score, position)) {
      sequence_.stop = StopReason::kLimit;
    }
    append_path_to(best_node_);
  }

 private:
  void step(int position) {
    std::array<Row, kMaxSlots> rows{};
    for (const Beam& beam : beams_) {
      const int token =
          beam.node == kRoot ? sequence_.last_token(config_.tokens) : nodes_[beam.node].token;
      rows[beam.slot] = {beam.slot, position, token};
    }
    const auto predictions = router_.forward(std::span(rows).first(beams_.size()), Exact::kAll);
    ++sequence_.passes;
    rank_candidates(predictions, position);

    next_.clear();
    for (const Candidate& candidate : candidates_) {
      const Beam& parent = beams_[candidate.beam];
      if (candidate.token == config_.tokens.end) {
        offer(parent.node, candidate.score, position + 1);
        --width_;
        continue;
      }
      const Prediction& prediction = predictions[parent.slot];
      next_.push_back({static_cast<int>(nodes_.size()), parent.slot, candidate.score});
      nodes_.push_back({parent.node, candidate.token, prediction.logprob(candidate.token)});
      attention_.append(prediction.attention);
    }
    assign_slots(position + 1);
    std::swap(beams_, next_);
  }

  // Leaves the best `width_` continuations in `candidates_`, best first.
  void rank_candidates(std::span<const Prediction> predictions, int position) {
    const int banned = position < options_.min_tokens ? config_.tokens.end : kNoToken;
    candidates_.clear();
    for (int beam = 0; beam < std::ssize(beams_); ++beam) {
      const Prediction& prediction = predictions[beams_[beam].slot];
      prediction.require_finite(position);
      for (int token = 0; token < std::ssize(prediction.logits); ++token) {
        const double score = beams_[beam].score + prediction.logprob(token);
        const bool full = candidates_.size() == width_;
        if (token == banned || (full && score <= candidates_.back().score)) continue;
        if (full) candidates_.pop_back();
        candidates_.insert(
            std::ranges::upper_bound(candidates_, score, std::greater(), &Candidate::score),
            {score, beam, token});
      }
    }
  }

  // Returns whether a report of `length` tokens is the best so far.
  bool offer(int node, double score, int length) {
    const double mean = score / (length - sequence_.length());
    if (mean <= best_mean_) return false;
    best_mean_ = mean;
    best_node_ = node;
    return true;
  }

  // Packs `next_` into the first slots. A parent's first child stays in its slot where it can, and
  // the others take slots whose reports have no children, copying only where the two differ.
  void assign_slots(int length) {
    std::array<const Beam*, kMaxSlots> heirs{};
    for (const Beam& beam : next_) {
      if (heirs[beam.slot] == nullptr && beam.slot < std::ssize(next_)) heirs[beam.slot] = &beam;
    }
    for (Beam& beam : next_) {
      if (heirs[beam.slot] == &beam) continue;
      const auto slot = static_cast<int>(std::ranges::find(heirs, nullptr) - heirs.begin());
      const auto tenant = std::ranges::find(beams_, slot, &Beam::slot);
      const int first = tenant == beams_.end()
                            ? 0
                            : length - steps_since_fork(tenant->node, nodes_[beam.node].parent);
      router_.copy_slot(beam.slot, slot, {first, length});
      beam.slot = slot;
      heirs[slot] = &beam;
    }
  }

  int steps_since_fork(int one, int other) const {
    int steps = 0;
    for (; one != other; one = nodes_[one].parent, other = nodes_[other].parent) ++steps;
    return steps;
  }

  void append_path_to(int last) {
    std::vector<int> path;
    for (int node = last; node != kRoot; node = nodes_[node].parent) path.push_back(node);
    for (const int node : std::views::reverse(path)) {
      sequence_.append(nodes_[node].token, nodes_[node].logprob, attention_[node]);
    }
  }

  StackRouter& router_;
  const Config& config_;
  const GenerateOptions& options_;
  Sequence& sequence_;  // holds only the prefix until the search is over
  size_t width_;

  std::vector<Node> nodes_;
  AttentionLog attention_;                  // each node's record
  std::vector<Beam> beams_{{kRoot, 0, 0}};  // best first, and in the first slots
  std::vector<Beam> next_;
  std::vector<Candidate> candidates_;
  int best_node_ = kRoot;
  double best_mean_ = -std::numeric_limits<double>::infinity();
};

}  // namespace

void search_beam(StackRouter& router, const Config& config, const GenerateOptions& options,
                 Sequence& sequence) {
  BeamSearch(router, config, options, sequence).run();
}

}  // namespace ratchet
