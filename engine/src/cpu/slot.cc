#include "cpu/slot.h"

#include <algorithm>

namespace ratchet::cpu {

Slot::Slot(const Kernels& kernels, const Decoder& decoder, const DecoderConfig& sizes, Arena& arena)
    : stored_rows(sizes.memories.size()), pad_mask(arena.allocate<float>(sizes.positions)) {
  for (const Sublayer& sublayer : sizes.sublayers) {
    Cache& cache = caches.emplace_back();
    cache.length = sizes.cache_length(sublayer);
    if (cache.length == 0) continue;
    const bool of_text = sublayer.memory == kNoMemory;
    cache.keys_values = KeyValueCache(kernels,
                                      {.heads = sizes.heads,
                                       .capacity = cache.length,
                                       .width = decoder.head_width,
                                       .shared = decoder.folded && of_text,
                                       .narrow = decoder.output.precision() == Precision::kInt8},
                                      arena);
    if (!of_text) cache.offsets = arena.allocate<float>(size_t{1} * sizes.heads * cache.length);
  }
  for (size_t stack = 0; stack < sizes.stacks.size(); ++stack) {
    biases.emplace_back(sizes.positions, sizes.width, arena);
  }
}

void Slot::copy_from(const Slot& other, Range positions, const DecoderConfig& sizes) {
  stored_rows = other.stored_rows;
  std::copy_n(other.pad_mask + positions.begin, positions.size(), pad_mask + positions.begin);
  for (size_t index = 0; index < caches.size(); ++index) {
    const Cache& from = other.caches[index];
    const Cache& to = caches[index];
    const int memory = sizes.sublayers[index].memory;
    const bool is_stored = memory != kNoMemory && sizes.memories[memory].origin != Origin::kStack;
    if (to.length == 0 || (is_stored && positions.begin > 0)) continue;
    const Range rows = is_stored ? Range{0, stored_rows[memory]} : positions;
    to.keys_values.copy_from(from.keys_values, rows);
    for (ptrdiff_t head = 0; to.offsets != nullptr && head < sizes.heads; ++head) {
      const ptrdiff_t first = head * to.length + rows.begin;
      std::copy_n(from.offsets + first, rows.size(), to.offsets + first);
    }
  }
}

}  // namespace ratchet::cpu
