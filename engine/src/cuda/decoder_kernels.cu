// Each stage is a device function for one block's share of the work, with a kernel round it.
#include "cuda/decoder_kernels.h"
#include "cuda/product-inl.h"
#include "model/config.h"

namespace ratchet::cuda {
namespace {

struct Place {
  int slot;
  int position;
  int start;
  const int32_t* tokens;

  __device__ Place(const Rows& rows, int row)
      : slot(rows.control->slot[row]),
        position(rows.control->position[row]),
        start(rows.control->start[row]),
        tokens(rows.history + slot * rows.positions) {}
};

__device__ bool is_running(const Rows& rows, int row) {
  return row < rows.count && rows.control->status[row] == gpu::Status::kRunning;
}

__device__ bool any_is_running(const Rows& rows) {
  for (int row = 0; row < rows.count; ++row) {
    if (is_running(rows, row)) return true;
  }
  return false;
}

__device__ int64_t head_start(const KeysValues& cache, int slot, int head) {
  return int64_t{slot * cache.heads + head} * cache.length * cache.head_width;
}

template <typename T>
__device__ void embed(const Embedding& job, int row) {
  if (!is_running(job.rows, row)) return;  // the whole block does
  const Place place(job.rows, row);
  const T* word =
      static_cast<const T*>(job.table) + int64_t{place.tokens[place.position]} * job.width;
  const float* code = job.codes + int64_t{place.position} * job.width;
  // The padding too, where an earlier overflow may have left a NaN.
  for (int i = thread_index(); i < job.pitch; i += kThreads) {
    job.output[row * job.pitch + i] = i < job.width ? widen(word[i]) * job.scale + code[i] : 0;
  }
}

__device__ float inverse_deviation(float variance, float epsilon) {
  return variance < INFINITY ? 1 / sqrtf(variance + epsilon) : NAN;
}

// Each warp works out the statistics for itself, which needs no barrier.
__device__ void normalize(const Normalization& job, int row) {
  if (!is_running(job.rows, row)) return;  // the whole block does
  const auto& [affine, width, epsilon, output] = job.norm;
  const float* values = job.input + int64_t{row} * job.pitch;
  float sum = 0;
  for (int i = thread_index() % kWarpSize; i < width; i += kWarpSize) sum += values[i];
  const float mean = sum_across<kWarpSize>(sum) / static_cast<float>(width);
  float squares = 0;
  for (int i = thread_index() % kWarpSize; i < width; i += kWarpSize) {
    squares += (values[i] - mean) * (values[i] - mean);
  }
  const float gain =
      inverse_deviation(sum_across<kWarpSize>(squares) / static_cast<float>(width), epsilon);
  for (int i = thread_index(); i < width; i += kThreads) {
    output[row * job.pitch + i] = (values[i] - mean) * gain * affine.scale[i] + affine.shift[i];
  }
}

__device__ float gelu(float value) {
  constexpr float kRootOfHalf = 0.70710678F;
  return 0.5F * value * (1 + erff(value * kRootOfHalf));
}

// One row of a projection's input. Every block normalises it for itself, which saves a launch.
template <typename T>
class InputRow {
 public:
  using Block = Product<T, kProjectionSide>;

  __device__ InputRow(const Projection& job, bool keeps_normalized)
      : job_(job),
        exists_(is_running(job.rows, Block::row())),
        keeps_normalized_(keeps_normalized),
        start_(Block::row() * job.matrix.depth) {}

  __device__ Pack<float> fetch(int k) const {
    return exists_ ? load(job_.input + start_ + k) : Pack<float>{};
  }

  __device__ void prepare() {
    if (job_.norm.affine.scale == nullptr) return;
    mean_ = average([](float value) { return value; });
    const float variance = average([&](float value) { return (value - mean_) * (value - mean_); });
    inverse_deviation_ = inverse_deviation(variance, job_.norm.epsilon);
  }

  __device__ Pack<T> finish(Pack<float> values, int k) const {
    if (exists_ && job_.norm.affine.scale != nullptr) {
      const Pack<float> scale = load(job_.norm.affine.scale + k);
      const Pack<float> shift = load(job_.norm.affine.shift + k);
      for (int i = 0; i < kPack; ++i) {
        values.at[i] = (values.at[i] - mean_) * inverse_deviation_ * scale.at[i] + shift.at[i];
      }
      if (keeps_normalized_) store(values, job_.norm.output + start_ + k);
    }
    return narrow<T>(values);
  }

 private:
  template <typename Term>
  __device__ float average(Term term) const {
    const int width = job_.norm.width;
    float sum = 0;
    for (int k = Block::first_input(); k < width; k += Block::kThreadsPerRow * kPack) {
      const Pack<float> values = fetch(k);
      for (int i = 0; i < kPack; ++i) sum += k + i < width ? term(values.at[i]) : 0;
    }
    return sum_across<Block::kThreadsPerRow>(sum) / static_cast<float>(width);
  }

  const Projection& job_;
  bool exists_;
  bool keeps_normalized_;
  int start_;
  float mean_ = 0;
  float inverse_deviation_ = 1;
};

// `index` counts through all heads' keys, and then all heads' values.
template <typename T>
__device__ void append(const KeysValues& cache, const Place& place, int index, float value) {
  const int head = index / cache.head_width;
  T* tensor = static_cast<T*>(head < cache.heads ? cache.keys : cache.values);
  tensor[head_start(cache, place.slot, head % cache.heads) +
         int64_t{place.position} * cache.head_width + index % cache.head_width] = narrow<T>(value);
}

template <typename T>
__device__ void project(const Projection& job, int panel) {
  if (!any_is_running(job.rows)) return;  // the whole block does, before it reads a weight
  const int queries = job.matrix.outputs - 2 * job.cache.heads * job.cache.head_width;
  const auto write = [&](int row, int output, float value) {
    if (!is_running(job.rows, row)) return;
    if (job.cache.keys != nullptr && output >= queries) {
      append<T>(job.cache, Place(job.rows, row), output - queries, value);
      return;
    }
    const int at = row * job.pitch + output;
    job.output[at] = (job.gelu ? gelu(value) : activate(value, job.activation)) +
                     (job.residual != nullptr ? job.residual[at] : 0);
  };
  Product<T, kProjectionSide>::run(job.matrix, panel, InputRow<T>(job, panel == 0), write);
}

template <typename T>
__device__ float dot(const float* query, const T* key, int width) {
  float sum = 0;
  for (int k = 0; k < width; k += kPack) {
    const Pack<float> left = load(query + k);
    const Pack<T> right = load(key + k);
    for (int i = 0; i < kPack; ++i) sum += left.at[i] * widen(right.at[i]);
  }
  return sum;
}

// Each warp works it out for itself, which saves two barriers. A NaN score makes every weight NaN.
class Softmax {
 public:
  __device__ Softmax(const float* scores, int count) : scores_(scores) {
    const int lane = thread_index() % kWarpSize;
    for (int i = lane; i < count; i += kWarpSize) largest_ = fmaxf(largest_, scores[i]);
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      largest_ = fmaxf(largest_, __shfl_xor_sync(kWholeWarp, largest_, distance));
    }
    float sum = 0;
    for (int i = lane; i < count; i += kWarpSize) sum += expf(scores[i] - largest_);
    inverse_sum_ = 1 / sum_across<kWarpSize>(sum);
  }

  __device__ float weight(int i) const { return expf(scores_[i] - largest_) * inverse_sum_; }

 private:
  const float* scores_;
  float largest_ = -INFINITY;
  float inverse_sum_;
};

// A slab of columns at a time. Groups of threads split the positions, and then add up their sums.
template <typename T>
__device__ void mix(const Softmax& softmax, const T* values, int count, int width, float* out) {
  constexpr int kSlab = 64;
  constexpr int kGroups = kThreads / (kSlab / kPack);
  __shared__ Pack<float> sums[kGroups][kSlab / kPack];
  const int thread = thread_index();
  const int group = thread / (kSlab / kPack);
  const int pack = thread % (kSlab / kPack);
  for (int slab = 0; slab < width; slab += kSlab) {
    const int column = slab + pack * kPack;
    Pack<float> sum{};
    for (int position = group; position < count && column < width; position += kGroups) {
      const Pack<T> value = load(values + int64_t{position} * width + column);
      const float weight = softmax.weight(position);
      for (int i = 0; i < kPack; ++i) sum.at[i] += weight * widen(value.at[i]);
    }
    sums[group][pack] = sum;
    __syncthreads();
    if (thread < kSlab && slab + thread < width) {
      float total = 0;
      for (const auto& of_group : sums) total += of_group[thread / kPack].at[thread % kPack];
      out[slab + thread] = total;
    }
    __syncthreads();
  }
}

// The end of the positions that a row attends to.
__device__ int end_of_source(const Attention& job, const Place& place) {
  if (job.source == Source::kText) return place.position + 1;
  if (job.source == Source::kMade) return place.start;
  int parts = 1;
  while (parts < job.parts && job.present[place.slot * job.parts + parts] != 0) ++parts;
  return job.cache.length / job.parts * parts;
}

template <typename T>
__device__ void attend(const Attention& job, int row, int head) {
  __shared__ float scores[kMostAttended];
  if (!is_running(job.rows, row)) return;  // the whole block does
  const Place place(job.rows, row);
  const int width = job.cache.head_width;
  const bool to_text = job.source == Source::kText;
  const int first = to_text ? place.start : 0;
  const int count = end_of_source(job, place) - first;
  const int64_t start = head_start(job.cache, place.slot, head) + int64_t{first} * width;
  const int at = row * job.pitch + head * width;

  const bool all_masked = job.mask_pad_queries && place.tokens[place.position] == job.pad_token;
  for (int i = thread_index(); i < count; i += kThreads) {
    const T* key = static_cast<const T*>(job.cache.keys) + start + int64_t{i} * width;
    const bool masked = all_masked || (to_text && place.tokens[first + i] == job.pad_token);
    scores[i] = dot(job.queries + at, key, width) * job.score_scale + (masked ? kMaskedScore : 0);
  }
  __syncthreads();

  const Softmax softmax(scores, count);
  for (int i = thread_index(); job.record != nullptr && i < job.cache.length; i += kThreads) {
    job.record[int64_t{row * job.cache.heads + head} * job.cache.length + i] =
        i < count ? softmax.weight(i) : 0;
  }
  mix(softmax, static_cast<const T*>(job.cache.values) + start, count, width, job.output + at);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) embed_rows(const Embedding job) {
  embed<T>(job, block_index());
}

__global__ void __launch_bounds__(kThreads) normalize_rows(const Normalization job) {
  normalize(job, block_index());
}

template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    project_panels(const Projection job) {
  project<T>(job, block_index());
}

// Its blocks are few. Without the 1, ptxas spills a register to fit more on a multiprocessor.
template <typename T>
__global__ void __launch_bounds__(kThreads, 1) attend_heads(const Attention job) {
  attend<T>(job, block_index() / job.cache.heads, block_index() % job.cache.heads);
}

}  // namespace

void launch(const Embedding& job, bool half, cudaStream_t stream) {
  gpu::launch(half ? embed_rows<__half> : embed_rows<float>, job.rows.count, kThreads, job, stream);
}

void launch(const Normalization& job, bool /*half*/, cudaStream_t stream) {
  gpu::launch(normalize_rows, job.rows.count, kThreads, job, stream);
}

void launch(const Projection& job, bool half, cudaStream_t stream) {
  gpu::launch(half ? project_panels<__half> : project_panels<float>,
              divide_up(job.matrix.outputs, kProjectionSide), kThreads, job, stream);
}

void launch(const Attention& job, bool half, cudaStream_t stream) {
  gpu::launch(half ? attend_heads<__half> : attend_heads<float>, job.rows.count * job.cache.heads,
              kThreads, job, stream);
}

}  // namespace ratchet::cuda
