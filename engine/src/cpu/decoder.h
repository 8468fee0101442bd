#pragma once

#include <optional>
#include <vector>

#include "cpu/context.h"
#include "cpu/cpu_backend.h"
#include "cpu/embedding.h"
#include "cpu/packed_matrix.h"
#include "cpu/shortlist.h"

namespace ratchet::cpu {

// folding.h explains the folded form.
struct PackedSublayer {
  // To the queries or the hidden values. Unfolded self-attention has its keys and values here too.
  PackedMatrix input;
  PackedMatrix output;
  PackedMatrix keys_values;  // of a memory's rows; folded, also the scores' offsets
  ScaleShift norm;
  int read_next;  // the sublayer whose `input` a pass reads after this one's matrices

  // Folded cross-attention has all of its weights in `keys_values`.
  bool reads_no_matrix() const { return input.outputs() == 0; }
};

// The decoder's weights.
struct Decoder {
  Decoder(const Context& context, const DecoderConfig& sizes, const Weights& weights,
          const Settings& settings, Arena& arena);

  bool folded;
  int head_width;  // the model's own width where folded
  Embedding embedding;
  std::vector<PackedSublayer> exact;  // as the config's sublayers
  // The same in int8, for drafts, or empty. They share the exact sublayers' caches, so they lack
  // `keys_values`, and the shortlist is their output layer.
  std::vector<PackedSublayer> rough;
  ScaleShift final_norm;
  PackedMatrix output;
  std::optional<Shortlist> shortlist;
};

}  // namespace ratchet::cpu
