#pragma once

#include <optional>
#include <vector>

#include "cpu/context.h"
#include "cpu/cpu_backend.h"
#include "cpu/embedding.h"
#include "cpu/packed_matrix.h"
#include "cpu/shortlist.h"
#include "model/model_file.h"

namespace ratchet::cpu {

// The transformer decoder's weights. folding.h explains the folded form.
struct Decoder {
  struct CrossAttention {
    PackedMatrix memory;  // keys and values; folded, also the scores' offsets
    PackedMatrix query;   // folded, these two are empty
    PackedMatrix output;
    ScaleShift norm;
  };

  struct Layer {
    PackedMatrix self_input;  // queries, keys and values; folded, only queries
    PackedMatrix self_output;
    ScaleShift self_norm;
    CrossAttention cross;
    std::optional<CrossAttention> tags;
    PackedMatrix ffn_up;
    PackedMatrix ffn_down;
    ScaleShift ffn_norm;
  };

  Decoder(const Context& context, const ModelFile& file, const Settings& settings, Arena& arena);

  bool folded;
  Embedding embedding;
  std::vector<Layer> layers;  // with any impression layers last
  // The same in int8, for drafts, or empty. They share the exact layers' caches, so they lack the
  // projections of a memory, and the shortlist is their output layer.
  std::vector<Layer> rough_layers;
  PackedMatrix output;
  std::optional<Shortlist> shortlist;
};

}  // namespace ratchet::cpu
