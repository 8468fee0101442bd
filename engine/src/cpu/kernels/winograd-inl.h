// The transforms of Winograd's convolution. Each works down a tile's columns, then along its rows.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector-inl.h"

namespace ratchet::cpu {

template <typename Isa>
class Winograd {
 public:
  [[gnu::flatten]] static void tile_to_points(const float* const* pixels,
                                              const TilePoints& points) {
    Ops::in_vectors(points.channels, [=](int channel, int lanes) {
      Floats halfway[kTileInputs][kTileInputs];
#pragma GCC unroll 6
      for (int x = 0; x < kTileInputs; ++x) {
        evaluate([&](int y) { return Ops::load(pixels[y * kTileInputs + x] + channel, lanes); },
                 [&](int y, Floats value) { halfway[y][x] = value; });
      }
#pragma GCC unroll 6
      for (int y = 0; y < kTileInputs; ++y) {
        float* row = points.values + y * points.stride * kTileInputs + channel;
        evaluate([&](int x) { return halfway[y][x]; },
                 [&](int x, Floats value) { Ops::store(row + x * points.stride, value, lanes); });
      }
    });
  }

  [[gnu::flatten]] static void points_to_tile(const TilePoints& points, const float* bias,
                                              Activation activation, float* const* pixels) {
    Ops::in_vectors(points.channels, [=](int channel, int lanes) {
      Floats halfway[kTileOutputs][kTileInputs];
#pragma GCC unroll 6
      for (int x = 0; x < kTileInputs; ++x) {
        const float* column = points.values + x * points.stride + channel;
        interpolate(
            [&](int y) { return Ops::load(column + y * points.stride * kTileInputs, lanes); },
            [&](int y, Floats value) { halfway[y][x] = value; });
      }
      const Floats shift = Ops::load(bias + channel, lanes);
#pragma GCC unroll 4
      for (int y = 0; y < kTileOutputs; ++y) {
        interpolate([&](int x) { return halfway[y][x]; },
                    [&](int x, Floats value) {
                      value += shift;
                      Ops::store(pixels[y * kTileOutputs + x] + channel,
                                 Ops::activate(value, activation), lanes);
                    });
      }
    });
  }

 private:
  using Ops = VectorOps<Isa>;
  using Floats = Ops::Floats;

  // The constants below rest on a^2 = 1/2 and b^2 = 2.
  static constexpr auto kA = static_cast<float>(kInnerPoint);
  static constexpr auto kB = static_cast<float>(kOuterPoint);

  static Floats plus(Floats sum, float factor, Floats values) {
    return Isa::multiply_add(Ops::splat(factor), values, sum);
  }

  // From six inputs to the points 0, a, -a, b, -b and infinity.
  template <typename In, typename Out>
  static void evaluate(const In& in, const Out& out) {
    const Floats d[] = {in(0), in(1), in(2), in(3), in(4), in(5)};
    const Floats even_a = plus(d[4], -2, d[2]);
    const Floats odd_a = plus(d[3], -2, d[1]);
    const Floats even_b = plus(d[4], -0.5F, d[2]);
    const Floats odd_b = plus(d[3], -0.5F, d[1]);
    out(0, plus(d[0] + d[4], -2.5F, d[2]));
    out(1, plus(even_a, kA, odd_a));
    out(2, plus(even_a, -kA, odd_a));
    out(3, plus(even_b, kB, odd_b));
    out(4, plus(even_b, -kB, odd_b));
    out(5, plus(d[1] + d[5], -2.5F, d[3]));
  }

  // From the products at those points to four outputs.
  template <typename In, typename Out>
  static void interpolate(const In& in, const Out& out) {
    const Floats m[] = {in(0), in(1), in(2), in(3), in(4), in(5)};
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    out(0, m[0] + even_a + even_b);
    out(1, plus(odd_a * kA, kB, odd_b));
    out(2, plus(even_a * 0.5F, 2, even_b));
    out(3, plus(plus(m[5], kA / 2, odd_a), kB * 2, odd_b));
  }
};

}  // namespace ratchet::cpu
