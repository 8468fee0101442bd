// Stands in for CUDA's header, for fp16 factors with fp32 sums. The programming guide leaves open
// which lane holds which element of a fragment, so here the first holds them all, out of reach.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda_fp16.h"
#include "cuda_runtime.h"

namespace emulator {

inline constexpr size_t kTile = 16;
using Tile = float[kTile][kTile];

inline bool is_first_lane() { return threadIdx.x % 32 == 0; }
// Faults unless it is aligned. Returns a digest of the arguments.
uint64_t check_matrix(const void* address, size_t pitch_in_bytes);
// Waits for the whole warp, and faults unless its lanes agree. True in the first lane.
bool join_warp(uint64_t arguments);
void add_product(const Tile& left, const Tile& right, const Tile& addend, Tile& sum);

}  // namespace emulator

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
enum layout_t : uint8_t { mem_row_major };

template <typename Use, int kM, int kN, int kK, typename T, typename Layout = void>
  requires(kM == 16 && kN == 16 && kK == 16)
struct fragment {
  uint64_t loaded_with = 0;  // compared across the warp when it multiplies, which saves two waits
  emulator::Tile hidden;
};

template <typename Use>
using Factor = fragment<Use, 16, 16, 16, __half, row_major>;
using Sums = fragment<accumulator, 16, 16, 16, float>;

inline void fill_fragment(Sums& sums, float value) {
  if (!emulator::is_first_lane()) return;
  for (auto& row : sums.hidden) std::ranges::fill(row, value);
}

template <typename Use>
void load_matrix_sync(Factor<Use>& factor, const __half* address, unsigned pitch) {
  factor.loaded_with = emulator::check_matrix(address, pitch * sizeof(__half));
  if (!emulator::is_first_lane()) return;
  for (size_t row = 0; row < emulator::kTile; ++row) {
    for (size_t i = 0; i < emulator::kTile; ++i) {
      factor.hidden[row][i] = emulator::kEveryHalf[address[row * pitch + i].bits];
    }
  }
}

inline void mma_sync(Sums& sum, const Factor<matrix_a>& left, const Factor<matrix_b>& right,
                     const Sums& addend) {
  if (!emulator::join_warp(left.loaded_with * 3 + right.loaded_with)) return;
  emulator::add_product(left.hidden, right.hidden, addend.hidden, sum.hidden);
}

inline void store_matrix_sync(float* address, const Sums& sums, unsigned pitch,
                              layout_t /*layout*/) {
  if (!emulator::join_warp(emulator::check_matrix(address, pitch * sizeof(float)))) return;
  for (size_t row = 0; row < emulator::kTile; ++row) {
    std::ranges::copy(sums.hidden[row], address + row * pitch);
  }
}

}  // namespace nvcuda::wmma
