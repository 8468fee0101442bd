// The arithmetic of the CPU back end, as one table of functions for each instruction set.
//
// Within a table, each output value comes from one fixed order of operations, whatever the number
// of rows or the share of columns. That is why batching and threads never change a result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/half.h"
#include "runtime/backend.h"

namespace ratchet::cpu {

// A matrix is packed as panels of this many outputs. Floats lie as [panel][input][output in panel],
// and int8 as [panel][pair of inputs][output in panel][input in pair].
inline constexpr int kPanelWidth = 16;

// output = leaky_relu(input * weights + bias), for the outputs in panels [first_panel, end_panel).
template <typename Input, typename Weight>
struct Product {
  const Input* input;
  ptrdiff_t input_stride;
  const float* input_scales;  // int8 only: one for each row
  int rows;
  int depth;  // even for int8

  const Weight* panels;
  const float* weight_scales;  // int8 only; like the bias, padded to whole panels
  const float* bias;
  int first_panel;
  int end_panel;

  float* output;
  ptrdiff_t output_stride;
  int columns;
  float negative_slope;  // 0 for ReLU, 1 for no activation
};

// One head's attention for one query.
struct HeadAttention {
  const float* query;
  const float* keys;
  const float* values;
  ptrdiff_t stride;   // between positions, in both keys and values
  const float* mask;  // added to the scores
  int positions;
  int width;
  float score_scale;
  float* weights;  // out: [positions]
  float* output;   // out: [width]
};

struct Kernels {
  const char* name;

  void (*multiply_fp32)(const Product<float, float>&);
  void (*multiply_fp16)(const Product<float, Half>&);
  void (*multiply_int8)(const Product<int16_t, int8_t>&);

  // Rounds `values` to whole numbers in [-limit, limit], and returns the size of one step.
  float (*quantize)(const float* values, int count, int limit, int16_t* out);
  // out = relu(values * scale + shift)
  void (*preactivate)(const float* values, const float* scale, const float* shift, int count,
                      float* out);
  // x = layer_norm(x + update) * scale + shift
  void (*add_and_normalize)(float* x, const float* update, const float* scale, const float* shift,
                            int count, float epsilon);
  void (*attend)(const HeadAttention&);
  LogitSummary (*summarize)(const float* logits, int count);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;  // on x86-64

}  // namespace ratchet::cpu
