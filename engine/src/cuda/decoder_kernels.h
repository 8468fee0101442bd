// The stages of a pass over the decoder. Between stages the rows are fp32, and padded with zeros to
// the depth of the matrix that reads them.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/layout.h"
#include "gpu/advance.h"

namespace ratchet::cuda {

inline constexpr int kProjectionSide = kTile;
static_assert(kMaxRows <= kProjectionSide);

// Attention keeps its scores in shared memory.
inline constexpr int kMostAttended = 4096;

// Where each row of a pass stands. Each stage takes only those that are running.
struct Rows {
  int count;
  const gpu::Control* control;
  const int32_t* history;  // [kMaxSlots, positions]
  int positions;
};

// One attention's keys and values, each [kMaxSlots, heads, length, head_width] and narrow.
struct KeysValues {
  void* keys;
  void* values;
  int heads;
  int length;
  int head_width;  // a multiple of kPack
};

struct Embedding {
  Rows rows;
  const void* table;   // [vocabulary, width], narrow
  const float* codes;  // [positions, width]
  float scale;
  int width;
  float* output;
  int pitch;
};

// A LayerNorm on the way into a projection.
struct Norm {
  Affine affine;
  int width;
  float epsilon;
  float* output;  // gets the normalised rows, for the next residual sum
};

// A LayerNorm by itself, where another one follows it.
struct Normalization {
  Rows rows;
  const float* input;
  Norm norm;
  int pitch;  // of both
};

// output = activate(matrix * norm(input)) + residual
struct Projection {
  Rows rows;
  Panels matrix;
  const float* input;
  Norm norm = {};
  Activation activation = kNoActivation;
  bool gelu = false;
  const float* residual = nullptr;  // laid out as the output, which it may be
  float* output;
  int pitch;
  // Where set, the outputs end in keys and values, which go here.
  KeysValues cache = {};
};

enum class Source : uint8_t {
  kText,    // from the row's start up to its own position, and not to pads
  kStored,  // the parts of a memory that the slot has
  kMade,    // a memory that an earlier stack made, which ends at the row's start
};

struct Attention {
  Rows rows;
  KeysValues cache;
  Source source;
  const int32_t* present;  // [kMaxSlots, parts]: ones and then zeros
  int parts;               // with 1, `present` is not read
  int pad_token;
  bool mask_pad_queries;
  float score_scale;
  const float* queries;
  float* output;
  int pitch;      // of both
  float* record;  // each row's weights as [heads, length], or null
};

void launch(const Embedding& job, bool half, cudaStream_t stream);
void launch(const Normalization& job, bool half, cudaStream_t stream);
void launch(const Projection& job, bool half, cudaStream_t stream);
void launch(const Attention& job, bool half, cudaStream_t stream);

}  // namespace ratchet::cuda
