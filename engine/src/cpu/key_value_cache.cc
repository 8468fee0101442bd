#include "cpu/key_value_cache.h"

#include <algorithm>
#include <limits>

namespace ratchet::cpu {

KeyValueCache::KeyValueCache(const Kernels& kernels, const Layout& layout, Arena& arena)
    : kernels_(&kernels),
      layout_(layout),
      vector_bytes_(layout.width *
                    (layout.narrow ? ptrdiff_t{sizeof(int16_t)} : ptrdiff_t{sizeof(float)})) {
  const ptrdiff_t count = first_of(layout.heads - 1) + layout.capacity;
  const auto allocate = [&] {
    return Vectors{arena.allocate<std::byte>(count * vector_bytes_), arena.allocate<float>(count)};
  };
  keys_ = allocate();
  values_ = layout.shared ? keys_ : allocate();
}

void KeyValueCache::store(int head, ptrdiff_t position, const float* key,
                          const float* value) const {
  write(keys_, first_of(head) + position, key);
  if (!layout_.shared) write(values_, first_of(head) + position, value);
}

void KeyValueCache::write(const Vectors& to, ptrdiff_t index, const float* vector) const {
  if (layout_.narrow) {
    to.scales[index] = kernels_->round(vector, layout_.width, std::numeric_limits<int16_t>::max(),
                                       at<int16_t>(to, index));
  } else {
    std::copy_n(vector, layout_.width, at<float>(to, index));
  }
}

template <typename Element>
CachedHead<Element> KeyValueCache::cached(int head, int first) const {
  const ptrdiff_t start = first_of(head) + first;
  return {.keys = at<Element>(keys_, start),
          .values = at<Element>(values_, start),
          .key_scales = keys_.scales + start,
          .value_scales = values_.scales + start,
          .upcoming = at<Element>(keys_, first_of(std::min(head + 1, layout_.heads - 1))),
          .width = layout_.width};
}

void KeyValueCache::attend(int head, const Query& query, int first) const {
  layout_.narrow ? kernels_->attend_int16(query, cached<int16_t>(head, first))
                 : kernels_->attend_fp32(query, cached<float>(head, first));
}

void KeyValueCache::copy_from(const KeyValueCache& other, Range positions) const {
  for (int head = 0; head < (layout_.shared ? 1 : layout_.heads); ++head) {
    const ptrdiff_t first = first_of(head) + positions.begin;
    const auto copy = [&](const Vectors& from, const Vectors& to) {
      std::copy_n(at<std::byte>(from, first), positions.size() * vector_bytes_,
                  at<std::byte>(to, first));
      std::copy_n(from.scales + first, positions.size(), to.scales + first);
    };
    copy(other.keys_, keys_);
    if (!layout_.shared) copy(other.values_, values_);
  }
}

}  // namespace ratchet::cpu
