// No intrinsics: the compiler maps these 128-bit vectors to SSE2, NEON or plain arithmetic.
#include "cpu/kernels/table-inl.h"

namespace ratchet::cpu {
namespace {

struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = int32_t;

  static constexpr int kTileRows = 3;
  static constexpr int kTilePanels = 1;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

  static Floats widen(const Half* from) {
    return Floats{to_float(from[0]), to_float(from[1]), to_float(from[2]), to_float(from[3])};
  }

  static Floats widen(const int16_t* from) {
    return __builtin_convertvector((Ints{from[0], from[1], from[2], from[3]}), Floats);
  }

  static float sum(Floats values) { return (values[0] + values[2]) + (values[1] + values[3]); }

  // Each lane holds a pair of int16.
  struct Int8 {
    using Input = int16_t;
    using Weight = int8_t;
    using Sums = Ints;
    static constexpr int kGroup = 2;
    static constexpr int kTileRows = 3;

    static Ints load_inputs(const int16_t* from) { return load_bytes<int32_t>(from) + Ints{}; }

    static Ints load_weights(const int8_t* from) {
      using Bytes [[gnu::vector_size(8)]] = int8_t;
      using Shorts [[gnu::vector_size(16)]] = int16_t;
      return reinterpret_cast<Ints>(__builtin_convertvector(load_bytes<Bytes>(from), Shorts));
    }

    static Ints multiply_add(Ints inputs, Ints weights, Ints sums) {
      return sums + low_half(inputs) * low_half(weights) + (inputs >> 16) * (weights >> 16);
    }

    static Floats total(Ints sums) { return __builtin_convertvector(sums, Floats); }

    static Ints low_half(Ints pairs) { return (pairs << 16) >> 16; }
  };

  struct Int4 {
    using Input = int8_t;
    using Weight = Nibbles;
    using Sums = Ints;
    static constexpr int kGroup = kInt4Group;
    static constexpr int kTileRows = 3;

    static const int8_t* load_inputs(const int8_t* from) { return from; }
    static Ints load_weights(const Nibbles* from) { return load_bytes<Ints>(from); }

    static Ints multiply_add(const int8_t* inputs, Ints weights, Ints sums) {
      for (int i = 0; i < kGroup / 2; ++i, weights >>= 8) {
        sums += (weights & 0xf) * inputs[i] + ((weights >> 4) & 0xf) * inputs[kGroup / 2 + i];
      }
      return sums;
    }

    static Floats total(Ints sums) { return Int8::total(sums); }
  };
};

}  // namespace

constexpr Kernels kPortableKernels = make_kernels<Portable>("portable");

}  // namespace ratchet::cpu
