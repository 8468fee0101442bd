// No intrinsics: the compiler maps these 128-bit vectors to SSE2, NEON or plain arithmetic.
#include "cpu/kernels/table-inl.h"

namespace ratchet::cpu {
namespace {

struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = int32_t;

  static constexpr int kTileRows = 3;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

  // Each lane of `a` and `b` is a pair of int16.
  static Ints multiply_add(Ints a, Ints b, Ints sum) {
    return sum + low_half(a) * low_half(b) + (a >> 16) * (b >> 16);
  }

  static Floats widen(const Half* from) {
    return Floats{to_float(from[0]), to_float(from[1]), to_float(from[2]), to_float(from[3])};
  }

  static Ints widen(const int8_t* from) {
    using Bytes [[gnu::vector_size(8)]] = int8_t;
    using Shorts [[gnu::vector_size(16)]] = int16_t;
    Bytes bytes;
    __builtin_memcpy(&bytes, from, sizeof bytes);
    return reinterpret_cast<Ints>(__builtin_convertvector(bytes, Shorts));
  }

  static float sum(Floats values) { return (values[0] + values[2]) + (values[1] + values[3]); }

  static Ints low_half(Ints pairs) { return (pairs << 16) >> 16; }
};

}  // namespace

constexpr Kernels kPortableKernels = make_kernels<Portable>("portable");

}  // namespace ratchet::cpu
