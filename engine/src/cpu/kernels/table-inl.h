#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/multiply-inl.h"
#include "cpu/kernels/rows-inl.h"

namespace ratchet::cpu {

template <typename Isa>
consteval Kernels make_kernels(const char* name) {
  return {.name = name,
          .multiply_fp32 = Multiply<Isa, float, float>::run,
          .multiply_fp16 = Multiply<Isa, float, Half>::run,
          .multiply_int8 = Multiply<Isa, int16_t, int8_t>::run,
          .quantize = RowKernels<Isa>::quantize,
          .preactivate = RowKernels<Isa>::preactivate,
          .add_and_normalize = RowKernels<Isa>::add_and_normalize,
          .attend = RowKernels<Isa>::attend,
          .summarize = RowKernels<Isa>::summarize};
}

}  // namespace ratchet::cpu
