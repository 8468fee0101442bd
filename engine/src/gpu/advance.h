// What the device does between two steps, so that the host need not.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "backend/backend.h"

namespace ratchet::gpu {

enum class Status : uint8_t { kIdle, kRunning, kEnded, kAtLimit, kOverflowed };

inline constexpr size_t kAlignment = 256;  // of every tensor that a task binds

// The token loop's state, for each row of a step. A row that is not running is ignored.
struct Control {
  // A step binds these two where they are, so the first is padded to keep the second aligned.
  int32_t position[kAlignment / sizeof(int32_t)];
  int32_t start[kMaxRows];
  int32_t slot[kMaxRows];
  Status status[kMaxRows];
  GreedyLimits limits;
};

struct Pick {
  int32_t token;
  float logit;
  float log_normalizer;
};

struct Advance {
  // From the step.
  const float* logits;     // [batch, vocabulary]
  const float* attention;  // [batch, attention_size]
  const void* new_rows;    // [batch, cache_tensors, heads, head_width], or null to append none

  Control* control;
  int32_t* history;         // [kMaxSlots, positions]: the decoder's input
  void* cache;              // [cache_tensors, kMaxSlots, heads, positions, head_width]
  int64_t cache_stride;     // elements between its tensors
  Pick* picks;              // [kMaxSlots, positions]
  float* attention_record;  // [kMaxSlots, positions, record_size]

  int vocabulary;
  int end_token;
  int positions;
  int attention_size;
  int record_size;
  int cache_tensors;
  int heads;
  int head_width;
  bool half_cache;
};

// For each running row below `batch`: appends the new keys and values to the cache, records the
// attention, picks the token as TokenLoop does, and stops the row or moves it on.
void launch_advance(const Advance& job, int batch, cudaStream_t stream);

}  // namespace ratchet::gpu
