// Matrix products: one register-tiled loop for all three precisions.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector-inl.h"

namespace ratchet::cpu {

template <typename Isa, typename Input, typename Weight>
class Multiply {
 public:
  using Job = Product<Input, Weight>;

  static void run(const Job& job) {
    if (job.rows == 1) {
      run_wide<1>(job);
    } else if (job.rows == 2) {
      run_wide<2>(job);
    } else {
      run_tall(job);
    }
  }

 private:
  using Ops = VectorOps<Isa>;
  using Floats = Ops::Floats;

  static constexpr int kLanes = Ops::kLanes;
  static constexpr bool kQuantized = sizeof(Weight) == 1;
  static constexpr int kInputsPerStep = kQuantized ? 2 : 1;
  static constexpr int kVectorsPerPanel = kPanelWidth / kLanes;

  static auto load_inputs(const Input* from) {
    if constexpr (kQuantized) {
      int32_t pair = 0;
      __builtin_memcpy(&pair, from, sizeof pair);
      return pair + typename Ops::Ints{};
    } else {
      return Ops::splat(*from);
    }
  }

  static auto load_weights(const Weight* from) {
    if constexpr (sizeof(Weight) == sizeof(float)) {
      return Ops::load(from);
    } else {
      return Isa::widen(from);
    }
  }

  using Sums = decltype(load_inputs(nullptr));

  static void finish(const Job& job, Sums sums, int row, int column) {
    Floats values = Ops::load(job.bias + column);
    if constexpr (kQuantized) {
      const Floats scale = Ops::load(job.weight_scales + column) * job.input_scales[row];
      values = Isa::multiply_add(__builtin_convertvector(sums, Floats), scale, values);
    } else {
      values += sums;
    }
    values = values < 0 ? values * job.negative_slope : values;
    Ops::store(job.output + row * job.output_stride + column, values, job.columns - column);
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] static void tile(const Job& job, int row, int panel) {
    constexpr int kVectors = kPanels * kVectorsPerPanel;
    const ptrdiff_t panel_size = ptrdiff_t{job.depth} * kPanelWidth;
    const ptrdiff_t stride = job.input_stride;
    const Weight* weights = job.panels + panel * panel_size;
    const Input* input = job.input + row * stride;

    Sums sums[kRows][kVectors] = {};
#pragma GCC unroll 2
    for (const Input* end = input + job.depth; input != end; input += kInputsPerStep) {
      Sums loaded[kVectors];
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        loaded[v] = load_weights(weights + v / kVectorsPerPanel * panel_size +
                                 v % kVectorsPerPanel * kLanes * kInputsPerStep);
      }
#pragma GCC unroll 16
      for (int r = 0; r < kRows; ++r) {
        const Sums inputs = load_inputs(input + r * stride);
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Isa::multiply_add(inputs, loaded[v], sums[r][v]);
        }
      }
      weights += kPanelWidth * kInputsPerStep;
    }

#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        finish(job, sums[r][v], row + r, panel * kPanelWidth + v * kLanes);
      }
    }
  }

  template <int kMostRows>
  static void tile_of(int rows, const Job& job, int row, int panel) {
    if (rows == kMostRows) {
      tile<kMostRows, 1>(job, row, panel);
    } else if constexpr (kMostRows > 1) {
      tile_of<kMostRows - 1>(rows, job, row, panel);
    }
  }

  // Few rows: take several panels at once, so that eight sums hide each other's latency.
  template <int kRows>
  static void run_wide(const Job& job) {
    constexpr int kPanels = 8 / (kRows * kVectorsPerPanel);
    int panel = job.first_panel;
    for (; panel + kPanels <= job.end_panel; panel += kPanels) tile<kRows, kPanels>(job, 0, panel);
    for (; panel < job.end_panel; ++panel) tile<kRows, 1>(job, 0, panel);
  }

  // Many rows: keep a panel in cache while tiles of even height pass over it.
  static void run_tall(const Job& job) {
    const int tiles = (job.rows + Isa::kTileRows - 1) / Isa::kTileRows;
    for (int panel = job.first_panel; panel < job.end_panel; ++panel) {
      for (int row = 0, left = tiles; left > 0; --left) {
        const int rows = (job.rows - row) / left;
        tile_of<Isa::kTileRows>(rows, job, row, panel);
        row += rows;
      }
    }
  }
};

}  // namespace ratchet::cpu
