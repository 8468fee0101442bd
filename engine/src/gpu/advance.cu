#include <cmath>

#include "gpu/advance.h"
#include "gpu/launch.h"

namespace ratchet::gpu {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;

// What some of the logits say about the choice of token. No constructor: it lives in shared memory.
struct Tally {
  float largest;
  float sum;  // of exp(logit - largest)
  float best_logit;
  int best;  // the first of the largest logits that may be chosen
};

// Finite, so that merging two empty tallies gives no NaN.
constexpr float kLowest = -3e38F;

__device__ Tally merge(const Tally& a, const Tally& b) {
  const float largest = fmaxf(a.largest, b.largest);
  const bool b_wins =
      b.best_logit > a.best_logit || (b.best_logit == a.best_logit && b.best < a.best);
  return {largest, a.sum * expf(a.largest - largest) + b.sum * expf(b.largest - largest),
          b_wins ? b.best_logit : a.best_logit, b_wins ? b.best : a.best};
}

// Lane 0 gets the result.
__device__ Tally merge_in_warp(Tally tally) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    tally = merge(tally, {__shfl_down_sync(kWholeWarp, tally.largest, distance),
                          __shfl_down_sync(kWholeWarp, tally.sum, distance),
                          __shfl_down_sync(kWholeWarp, tally.best_logit, distance),
                          __shfl_down_sync(kWholeWarp, tally.best, distance)});
  }
  return tally;
}

// Thread 0 gets the result. A NaN or an infinity among the logits makes its sum NaN.
__device__ Tally tally_in_block(const float* logits, int count, int banned) {
  __shared__ Tally of_warp[kWarps];
  const int thread = static_cast<int>(threadIdx.x);
  const Tally empty{kLowest, 0, kLowest, 0};
  Tally tally = empty;
  for (int token = thread; token < count; token += kThreads) {
    const float logit = logits[token];
    tally = merge(tally, {logit, 1, token == banned ? kLowest : logit, token});
  }
  tally = merge_in_warp(tally);
  if (thread % kWarpSize == 0) of_warp[thread / kWarpSize] = tally;
  __syncthreads();
  return thread < kWarpSize ? merge_in_warp(thread < kWarps ? of_warp[thread] : empty) : empty;
}

template <typename Element>
__device__ void append_rows(const Advance& job, int row, int slot, int position) {
  if (job.new_rows == nullptr) return;
  const int per_tensor = job.heads * job.head_width;
  const int count = job.cache_tensors * per_tensor;
  const Element* rows = static_cast<const Element*>(job.new_rows) + int64_t{row} * count;
  for (int i = static_cast<int>(threadIdx.x); i < count; i += kThreads) {
    Element* tensor = static_cast<Element*>(job.cache) + i / per_tensor * job.cache_stride;
    const int64_t head = slot * job.heads + i % per_tensor / job.head_width;
    tensor[(head * job.positions + position) * job.head_width + i % job.head_width] = rows[i];
  }
}

// One block for each row.
__global__ void __launch_bounds__(kThreads) advance(const Advance job) {
  const int row = static_cast<int>(blockIdx.x);
  Control& control = *job.control;
  // Every thread reads these before the barrier below; thread 0 changes them only after it.
  const int position = control.position[row];
  if (control.status[row] != Status::kRunning) return;
  const int slot = control.slot[row];
  const int64_t entry = int64_t{slot} * job.positions + position;

  if (job.half_cache) {
    append_rows<uint16_t>(job, row, slot, position);
  } else {
    append_rows<uint32_t>(job, row, slot, position);
  }
  for (int i = static_cast<int>(threadIdx.x); i < job.attention_size; i += kThreads) {
    job.attention_record[entry * job.record_size + i] =
        job.attention[int64_t{row} * job.attention_size + i];
  }
  const Tally tally = tally_in_block(job.logits + int64_t{row} * job.vocabulary, job.vocabulary,
                                     position < control.limits.min_tokens ? job.end_token : -1);
  if (threadIdx.x != 0) return;

  job.picks[entry] = {tally.best, tally.best_logit, tally.largest + logf(tally.sum)};
  if (!(tally.sum >= 1)) {
    control.status[row] = Status::kOverflowed;
  } else if (tally.best == job.end_token) {
    control.status[row] = Status::kEnded;
  } else if (position + 1 >= control.limits.max_tokens) {
    control.status[row] = Status::kAtLimit;
  } else {
    job.history[entry + 1] = tally.best;
    control.position[row] = position + 1;
    if (tally.best == control.limits.pause_token) control.status[row] = Status::kIdle;
  }
}

}  // namespace

void launch_advance(const Advance& job, int batch, cudaStream_t stream) {
  launch(advance, batch, kThreads, job, stream);
}

}  // namespace ratchet::gpu
