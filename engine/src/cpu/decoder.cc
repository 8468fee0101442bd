#include "cpu/decoder.h"

#include <span>

#include "cpu/folding.h"

namespace ratchet::cpu {
namespace {

// Fewer weights than this stay in the caches, where int8 is hardly faster.
constexpr int64_t kWeightsWorthRounding = 1 << 23;

bool rough_weights_pay(const DecoderConfig& sizes, Precision precision) {
  int64_t outputs = sizes.vocabulary_size;
  const Range first_stack = sizes.stacks.front().sublayers;
  for (int index = first_stack.begin; index < first_stack.end; ++index) {
    const SublayerKind kind = sizes.sublayers[index].kind;
    const int64_t matrices = kind == SublayerKind::kSelfAttention ? 4 : 2;
    outputs +=
        matrices * (kind == SublayerKind::kFeedForward ? sizes.ffn_width : sizes.attention_width());
  }
  return precision != Precision::kInt8 && outputs * sizes.width >= kWeightsWorthRounding;
}

class Packer {
 public:
  Packer(const Context& context, const Weights& weights, Precision precision, Arena& arena)
      : context_(context), weights_(weights), precision_(precision), arena_(arena) {}

  PackedMatrix pack(std::initializer_list<Linear> parts) const {
    weights_.release_pages();
    return {context_.kernels, parts, precision_, arena_};
  }

  // All that a token reads. Where attention is folded, self-attention comes with its `products`.
  PackedSublayer for_tokens(SublayerKind kind, const SublayerWeights& source, bool folded,
                            const std::optional<FoldedForText>& products) const {
    PackedSublayer packed{};
    if (products) {
      packed.input = pack({products->query.view()});
      packed.output = pack({products->output.view()});
    } else if (kind == SublayerKind::kFeedForward || !folded) {
      packed.input = kind == SublayerKind::kSelfAttention
                         ? pack({source.input, source.key, source.value})
                         : pack({source.input});
      packed.output = pack({source.output});
    }
    packed.norm = copy_to(arena_, source.norm);
    return packed;
  }

  PackedMatrix for_memory(const SublayerWeights& source, bool folded, int heads) const {
    if (!folded) return pack({source.key, source.value});
    const auto& [keys, values, offsets] = fold_for_memory(context_, source, heads, precision_);
    return pack({keys.view(), values.view(), offsets.view()});
  }

 private:
  const Context& context_;
  const Weights& weights_;
  Precision precision_;
  Arena& arena_;
};

// After a stack's last sublayer comes its first, for the next token.
void link_in_reading_order(std::span<PackedSublayer> sublayers, Range stack) {
  int next = stack.begin;
  for (int index = stack.end - 1; index >= stack.begin; --index) {
    sublayers[index].read_next = next;
    if (!sublayers[index].reads_no_matrix()) next = index;
  }
}

}  // namespace

Decoder::Decoder(const Context& context, const DecoderConfig& sizes, const Weights& weights,
                 const Settings& settings, Arena& arena)
    : folded(settings.fold_attention && folding_pays(sizes)),
      head_width(folded ? sizes.width : sizes.head_width),
      embedding(weights, sizes.embedding_scale, settings.precision, arena) {
  const bool drafts = settings.rough_weights && rough_weights_pay(sizes, settings.precision);
  const Packer exactly(context, weights, settings.precision, arena);
  const Packer roughly(context, weights, Precision::kInt8, arena);
  for (const Sublayer& sublayer : sizes.sublayers) {
    const SublayerWeights& source = weights.sublayers[exact.size()];
    std::optional<FoldedForText> products;
    if (folded && sublayer.kind == SublayerKind::kSelfAttention) {
      products = fold_for_text(context, source, sizes.heads, settings.precision);
    }
    exact.push_back(exactly.for_tokens(sublayer.kind, source, folded, products));
    if (sublayer.memory != kNoMemory) {
      exact.back().keys_values = exactly.for_memory(source, folded, sizes.heads);
    }
    if (drafts) rough.push_back(roughly.for_tokens(sublayer.kind, source, folded, products));
  }
  for (const Stack& stack : sizes.stacks) {
    link_in_reading_order(exact, stack.sublayers);
    if (drafts) link_in_reading_order(rough, stack.sublayers);
  }
  if (drafts || Shortlist::pays(weights.output.weight, settings.precision)) {
    shortlist.emplace(context.kernels, weights.output, arena);
  }
  if (sizes.final_norm) final_norm = copy_to(arena, weights.final_norm);
  output = exactly.pack({weights.output});
}

}  // namespace ratchet::cpu
