#pragma once

#include <vector>

#include "cpu/decoder.h"
#include "cpu/key_value_cache.h"
#include "cpu/rough_bias.h"

namespace ratchet::cpu {

// All that the decoder keeps of one report. Its arrays belong to the arena.
struct Slot {
  struct Cache {
    KeyValueCache keys_values;
    float* offsets = nullptr;  // [heads, length], added to a memory's scores; zero unless folded
    int length = 0;
  };

  Slot() = default;
  Slot(const Kernels& kernels, const Decoder& decoder, const DecoderConfig& sizes, Arena& arena);

  // As Session::copy_slot.
  void copy_from(const Slot& other, Range positions, const DecoderConfig& sizes);

  std::vector<Cache> caches;      // for each sublayer; a feed-forward's is empty
  std::vector<int> stored_rows;   // of each memory
  std::vector<RoughBias> biases;  // for each stack
  float* pad_mask = nullptr;      // for each position
};

}  // namespace ratchet::cpu
