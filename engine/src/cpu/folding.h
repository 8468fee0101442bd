// Attention with its matrices multiplied out in advance.
//
// A head scores an input y for a query x as (Q x + q) . (K y + k), and its share of the output is
// O (V y + v), weighted. Terms that are the same for every y vanish in the softmax, and the weights
// sum to one. So K'Q and O V are all that it needs, each as large as one of the four where a head
// is as wide as the model. Only the rounding changes, that of masked scores included.
#pragma once

#include <vector>

#include "cpu/context.h"
#include "cpu/dense_matrix.h"

namespace ratchet::cpu {

struct DenseLinear {
  DenseMatrix weight;
  std::vector<float> bias;

  Linear view() const { return {weight.view(), bias}; }
};

// Both products go to the query's side. Every head's keys and values are then the layer's inputs
// themselves, so the cache is a small fraction of its size.
struct FoldedForText {
  DenseLinear query;   // [heads * width, width]
  DenseLinear output;  // [width, heads * width]
};

// Both go to the memory's side, where they are applied once for a report. A token then reads no
// matrix at all: its query is its input, and its output is the sum over heads.
struct FoldedForMemory {
  DenseLinear keys;     // [heads * width, width]
  DenseLinear values;   // [heads * width, width]
  DenseLinear offsets;  // [heads, width]: what the query's bias adds to a row's score
};

inline bool folding_pays(const DecoderConfig& sizes) {
  return sizes.foldable && sizes.head_width >= sizes.width;
}

FoldedForText fold_for_text(const Context& context, const SublayerWeights& weights, int heads,
                            Precision precision);
FoldedForMemory fold_for_memory(const Context& context, const SublayerWeights& weights, int heads,
                                Precision precision);

}  // namespace ratchet::cpu
