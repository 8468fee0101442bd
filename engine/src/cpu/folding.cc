#include "cpu/folding.h"

#include <numeric>

#include "cpu/packed_matrix.h"

namespace ratchet::cpu {
namespace {

class Folder {
 public:
  Folder(const Context& context, const SublayerWeights& weights, int heads, Precision precision)
      : context_(context),
        weights_(weights),
        precision_(precision),
        heads_(heads),
        width_(weights.input.weight.columns),
        head_width_(weights.input.weight.rows / heads) {}

  // For each head, outer' (inner x + inner's bias).
  DenseLinear chain(const Linear& outer, const Linear& inner) const {
    const DenseMatrix outers = rounded(outer);
    const DenseMatrix inners = rounded(inner);
    DenseLinear result{{heads_ * width_, width_}, bias_through(outers, inner)};
    for (int head = 0; head < heads_; ++head) {
      const DenseMatrix left = outers.transposed(rows_of(head));
      multiply({left.row(0), head_width_, width_}, inners.transposed(rows_of(head)),
               {result.weight.row(ptrdiff_t{head} * width_), width_});
    }
    return result;
  }

  // Each head's share of `linear`'s bias times its rows of `matrix`, as [heads, width].
  std::vector<float> bias_through(const DenseMatrix& matrix, const Linear& linear) const {
    std::vector<float> result(static_cast<size_t>(heads_) * width_);
    for (int row = 0; row < matrix.rows(); ++row) {
      float* of_head = &result[static_cast<size_t>(row / head_width_) * width_];
      for (int i = 0; i < width_; ++i) of_head[i] += linear.bias[row] * matrix.row(row)[i];
    }
    return result;
  }

  // Writes each head's O V at `head_stride` from the last, and returns the bias of their sum.
  std::vector<float> output_times_value(DenseMatrix& result, ptrdiff_t head_stride) const {
    const DenseMatrix outputs = rounded(weights_.output);
    const DenseMatrix values = rounded(weights_.value);
    for (int head = 0; head < heads_; ++head) {
      multiply({outputs.row(0) + rows_of(head).begin, outputs.columns(), width_},
               values.transposed(rows_of(head)),
               {result.row(0) + head * head_stride, result.columns()});
    }
    std::vector<float> bias(width_);
    for (int i = 0; i < width_; ++i) {
      bias[i] = std::inner_product(weights_.value.bias.begin(), weights_.value.bias.end(),
                                   outputs.row(i), weights_.output.bias[i]);
    }
    return bias;
  }

  DenseMatrix rounded(const Linear& linear) const {
    return DenseMatrix::rounded(linear.weight, precision_);
  }

 private:
  Range rows_of(int head) const { return {head * head_width_, (head + 1) * head_width_}; }

  // out = left * right'
  void multiply(const InputRows& left, const DenseMatrix& right, const OutputRows& out) const {
    Arena arena(Arena::Pages::kHuge);
    const PackedMatrix packed(context_.kernels, {{right.view(), {}}}, Precision::kFp32, arena);
    context_.pool.run([&](Slice slice) { packed.multiply(left, out, slice.of(packed.panels())); });
  }

  const Context& context_;
  const SublayerWeights& weights_;
  Precision precision_;
  int heads_;
  int width_;
  int head_width_;
};

}  // namespace

FoldedForText fold_for_text(const Context& context, const SublayerWeights& weights, int heads,
                            Precision precision) {
  const Folder folder(context, weights, heads, precision);
  const int width = weights.input.weight.columns;
  FoldedForText folded{.query = folder.chain(weights.key, weights.input),
                       .output = {{width, heads * width}, {}}};
  folded.output.bias = folder.output_times_value(folded.output.weight, width);
  return folded;
}

FoldedForMemory fold_for_memory(const Context& context, const SublayerWeights& weights, int heads,
                                Precision precision) {
  const Folder folder(context, weights, heads, precision);
  const int width = weights.input.weight.columns;
  FoldedForMemory folded{.keys = folder.chain(weights.input, weights.key),
                         .values = {{heads * width, width}, {}},
                         .offsets = {{heads, width}, {}}};
  // The first head's values carry the whole bias, since its weights sum to one.
  folded.values.bias = folder.output_times_value(folded.values.weight, ptrdiff_t{width} * width);
  std::ranges::copy(folder.bias_through(folder.rounded(weights.key), weights.input),
                    folded.offsets.weight.row(0));
  return folded;
}

}  // namespace ratchet::cpu
