// The kernels that work on one row of activations.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector-inl.h"

namespace ratchet::cpu {

template <typename Isa>
class RowKernels {
 public:
  static float round(const float* values, int count, int limit, int16_t* out) {
    Floats largest = Ops::splat(0x1p-100F);
    Floats poison{};  // stays zero unless a value is NaN or infinite
    for (int i = 0; i < count; i += kLanes) {
      const Floats x = Ops::load(values + i, count - i);
      largest = Ops::max(largest, Ops::max(x, -x));
      poison += x * 0.0F;
    }
    const float step = Ops::max_of(largest) / static_cast<float>(limit);
    count_steps(values, count, step, out);
    return step + Isa::sum(poison);
  }

  static float round_by_length(const float* values, int count, int16_t* out) {
    constexpr float kLength = 32600;  // leaves room for the rounding of 2^16 values
    Floats squares[2] = {Ops::splat(0x1p-100F), {}};
    int i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      const Floats x = Ops::load(values + i);
      const Floats y = Ops::load(values + i + kLanes);
      squares[0] = Isa::multiply_add(x, x, squares[0]);
      squares[1] = Isa::multiply_add(y, y, squares[1]);
    }
    for (; i < count; i += kLanes) {
      const Floats x = Ops::load(values + i, count - i);
      squares[0] = Isa::multiply_add(x, x, squares[0]);
    }
    const float step = __builtin_sqrtf(Isa::sum(squares[0] + squares[1])) / kLength;
    count_steps(values, count, step, out);
    return step;
  }

  static void arrange(int16_t* values, int count) {
    for (int i = count; i % Isa::Int8::kGroup != 0; ++i) values[i] = 0;
    if constexpr (requires { Isa::Int8::arrange; }) Isa::Int8::arrange(values, count);
  }

  static void preactivate(const float* values, const float* scale, const float* shift, int count,
                          float* out) {
    for (int i = 0; i < count; i += kLanes) {
      const int left = count - i;
      const Floats x = Isa::multiply_add(Ops::load(values + i, left), Ops::load(scale + i, left),
                                         Ops::load(shift + i, left));
      Ops::store(out + i, Ops::max(Floats{}, x), left);
    }
  }

  // With Abramowitz and Stegun's formula 7.1.26, whose error is that of a float's rounding.
  static void gelu(float* values, int count) {
    constexpr float kTerms[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0};
    for (int i = 0; i < count; i += kLanes) {
      const Floats x = Ops::load(values + i, count - i);
      const Floats z = Ops::max(-x, x) * (1 / std::numbers::sqrt2_v<float>);
      const Floats t = 1 / (1 + 0.3275911F * z);
      Floats series = Ops::splat(1.061405429F);
      for (const float term : kTerms) series = Isa::multiply_add(series, t, Ops::splat(term));
      const Floats tail = 0.5F * series * Ops::exp(-z * z);
      Ops::store(values + i, x * (x < 0 ? tail : 1 - tail), count - i);
    }
  }

  static void add_and_normalize(float* x, const float* update, const float* scale,
                                const float* shift, int count, float epsilon) {
    Floats total{};
    for (int i = 0; i < count; i += kLanes) {
      const Floats sum = Ops::load(x + i, count - i) + Ops::load(update + i, count - i);
      Ops::store(x + i, sum, count - i);
      total += sum;
    }
    const float mean = Isa::sum(total) / static_cast<float>(count);
    Floats squares{};
    for (int i = 0; i < count; i += kLanes) {
      const Floats deviation = Ops::load(x + i, count - i, mean) - mean;
      squares = Isa::multiply_add(deviation, deviation, squares);
    }
    const float variance = Isa::sum(squares) / static_cast<float>(count);
    // An infinite variance must become NaN: a gain of zero would make an overflow look healthy.
    const float gain = 1 / __builtin_sqrtf(variance + epsilon) + variance * 0.0F;
    for (int i = 0; i < count; i += kLanes) {
      const int left = count - i;
      const Floats normal = (Ops::load(x + i, left) - mean) * gain;
      Ops::store(x + i,
                 Isa::multiply_add(normal, Ops::load(scale + i, left), Ops::load(shift + i, left)),
                 left);
    }
  }

  static LogitSummary summarize(const float* logits, int count) {
    const float largest = maximum(logits, count);
    Floats total{};
    for (int i = 0; i < count; i += kLanes) {
      total += Ops::exp(Ops::load(logits + i, count - i, -Ops::kInfinity) - largest);
    }
    int best = 0;
    // The sum of the comparisons is a portable way to ask whether any lane matches.
    while (best + kLanes < count &&
           Isa::sum(Ops::load(logits + best) == largest ? Ops::splat(1) : Floats{}) == 0) {
      best += kLanes;
    }
    while (best + 1 < count && logits[best] != largest) ++best;
    return {best, largest + __builtin_logf(Isa::sum(total))};
  }

  static void softmax(float* values, int count) {
    const float largest = maximum(values, count);
    Floats total{};
    for (int i = 0; i < count; i += kLanes) {
      const Floats power = Ops::exp(Ops::load(values + i, count - i, -Ops::kInfinity) - largest);
      Ops::store(values + i, power, count - i);
      total += power;
    }
    const float gain = 1 / Isa::sum(total);
    for (int i = 0; i < count; ++i) values[i] *= gain;
  }

 private:
  using Ops = VectorOps<Isa>;
  using Floats = Ops::Floats;
  static constexpr int kLanes = Ops::kLanes;

  static void count_steps(const float* values, int count, float step, int16_t* out) {
    const float per_step = 1 / step;
    for (int i = 0; i < count; ++i) {
      out[i] =
          static_cast<int16_t>(__builtin_bit_cast(uint32_t, values[i] * per_step + Ops::kRounder));
    }
  }

  static float maximum(const float* values, int count) {
    Floats largest = Ops::splat(-Ops::kInfinity);
    for (int i = 0; i < count; i += kLanes) {
      largest = Ops::max(largest, Ops::load(values + i, count - i, -Ops::kInfinity));
    }
    return Ops::max_of(largest);
  }
};

}  // namespace ratchet::cpu
