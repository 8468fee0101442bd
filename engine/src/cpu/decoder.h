#pragma once

#include <optional>
#include <vector>

#include "cpu/context.h"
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

  Decoder(const Context& context, const ModelFile& file, Precision precision, bool may_fold,
          Arena& arena);

  bool folded;
  Embedding embedding;
  std::vector<Layer> layers;  // with any impression layers last
  PackedMatrix output;
  std::optional<Shortlist> shortlist;
};

}  // namespace ratchet::cpu
