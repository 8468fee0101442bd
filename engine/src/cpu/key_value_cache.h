#pragma once

#include <cstddef>

#include "base/range.h"
#include "cpu/arena.h"
#include "cpu/kernels/kernels.h"

namespace ratchet::cpu {

// One attention's keys and values for one report. Its memory belongs to the arena.
class KeyValueCache {
 public:
  struct Layout {
    int heads;
    int capacity;  // in positions
    int width;     // of one head
    bool shared;   // one array serves all heads, as both keys and values
    bool narrow;   // int16 with a scale for each position, in place of fp32
  };

  KeyValueCache() = default;
  KeyValueCache(const Kernels& kernels, const Layout& layout, Arena& arena);

  void store(int head, ptrdiff_t position, const float* key, const float* value) const;
  // To the query's number of positions, from `first` on.
  void attend(int head, const Query& query, int first = 0) const;
  void copy_from(const KeyValueCache& other, Range positions) const;

 private:
  // [heads, capacity] vectors, and their scales where narrow.
  struct Vectors {
    std::byte* data;
    float* scales;
  };

  ptrdiff_t first_of(int head) const {
    return layout_.shared ? 0 : ptrdiff_t{head} * layout_.capacity;
  }

  template <typename Element>
  Element* at(const Vectors& vectors, ptrdiff_t index) const {
    return reinterpret_cast<Element*>(vectors.data + index * vector_bytes_);
  }

  template <typename Element>
  CachedHead<Element> cached(int head, int first) const;
  void write(const Vectors& to, ptrdiff_t index, const float* vector) const;

  const Kernels* kernels_ = nullptr;
  Layout layout_{};
  ptrdiff_t vector_bytes_ = 0;
  Vectors keys_{};
  Vectors values_{};
};

}  // namespace ratchet::cpu
