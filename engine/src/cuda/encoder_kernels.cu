#include "cuda/encoder_kernels.h"
#include "cuda/product-inl.h"

namespace ratchet::cuda {
namespace {

// One pixel's window, as a row of inputs to the product.
template <typename T>
class Window {
 public:
  struct Tap {
    Pack<T> values;
    int channel;
    bool inside;  // false in the padding
  };

  __device__ Window(const Windows& windows, int pixel) : windows_(windows) {
    const int line = pixel / windows.target_columns;
    // A product's last block has rows beyond the batch, which read its first image.
    const int image = pixel < windows.target_pixels ? line / windows.target_rows : 0;
    first_row_ = image * windows.rows;
    top_ = line % windows.target_rows * windows.stride - windows.padding;
    left_ = pixel % windows.target_columns * windows.stride - windows.padding;
  }

  __device__ Tap tap(int index, int channel) const {
    const int y = top_ + index / windows_.kernel;
    const int x = left_ + index % windows_.kernel;
    if (index >= windows_.kernel * windows_.kernel || y < 0 || y >= windows_.rows || x < 0 ||
        x >= windows_.columns) {
      return {};
    }
    const int64_t at = int64_t{(first_row_ + y) * windows_.columns + x} * windows_.pitch + channel;
    return {load(static_cast<const T*>(windows_.source) + at), channel, true};
  }

  // Channels beyond the step's own may still hold a NaN from an earlier image.
  __device__ Pack<float> preactivate(const Tap& tap) const {
    Pack<float> values;
    for (int i = 0; i < kPack; ++i) {
      values.at[i] = tap.channel + i < windows_.channels ? widen(tap.values.at[i]) : 0;
    }
    if (windows_.preactivation.scale == nullptr) return values;
    const Pack<float> scale = load(windows_.preactivation.scale + tap.channel);
    const Pack<float> shift = load(windows_.preactivation.shift + tap.channel);
    for (int i = 0; i < kPack; ++i) {
      values.at[i] = activate(values.at[i] * scale.at[i] + shift.at[i], Activation{0});
    }
    return values;
  }

  __device__ Tap fetch(int k) const {
    const int per_tap = (windows_.channels + kPack - 1) / kPack * kPack;
    return tap(k / per_tap, k % per_tap);
  }

  __device__ void prepare() const {}

  __device__ Pack<T> finish(const Tap& tap, int /*k*/) const {
    const bool plain =
        windows_.preactivation.scale == nullptr && tap.channel + kPack <= windows_.channels;
    return plain || !tap.inside ? tap.values : narrow<T>(preactivate(tap));
  }

 private:
  const Windows& windows_;
  int first_row_;  // of its image
  int top_;
  int left_;
};

// A block for each panel of outputs and each kConvolutionSide pixels. Without the second bound,
// ptxas spills a register to fit more blocks on a multiprocessor.
template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>) convolve(const Convolution job) {
  using Block = Product<T, kConvolutionSide>;
  const int pixels = job.windows.target_pixels;
  const int panels = (job.matrix.outputs + kConvolutionSide - 1) / kConvolutionSide;
  const int first = block_index() / panels * kConvolutionSide;
  Block::run(job.matrix, block_index() % panels, Window<T>(job.windows, first + Block::row()),
             [&](int row, int output, float value) {
               if (first + row >= pixels) return;
               const int64_t line = int64_t{output / job.group} * pixels + first + row;
               static_cast<T*>(job.target)[line * job.pitch + output % job.group] =
                   narrow<T>(activate(value, job.activation));
             });
}

// In the kernels that have a thread for each pack of channels of each pixel.
struct ThreadsPack {
  int pixel;
  int channel;

  explicit __device__ ThreadsPack(const Windows& windows) {
    const int packs = (windows.channels + kPack - 1) / kPack;
    const int index = block_index() * kThreads + thread_index();
    pixel = index / packs;
    channel = index % packs * kPack;
  }

  static int blocks(const Windows& windows) {
    return divide_up(windows.target_pixels * divide_up(windows.channels, kPack), kThreads);
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads) filter_channels(const Depthwise job) {
  const auto [pixel, channel] = ThreadsPack(job.windows);
  if (pixel >= job.windows.target_pixels) return;

  const Window<T> window(job.windows, pixel);
  const int pitch = (job.windows.channels + kPack - 1) / kPack * kPack;
  Pack<float> sums{};
  for (int t = 0; t < job.windows.kernel * job.windows.kernel; ++t) {
    const auto tap = window.tap(t, channel);
    if (!tap.inside) continue;
    const Pack<float> values = window.preactivate(tap);
    const Pack<T> weights = load(static_cast<const T*>(job.filters) + t * pitch + channel);
    for (int i = 0; i < kPack; ++i) sums.at[i] += values.at[i] * widen(weights.at[i]);
  }
  store(narrow<T>(sums), static_cast<T*>(job.target) + int64_t{pixel} * pitch + channel);
}

// Unlike fmaxf, keeps a NaN.
__device__ float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

template <typename T>
__global__ void __launch_bounds__(kThreads) pool(const Pooling job) {
  const auto [pixel, channel] = ThreadsPack(job.windows);
  if (pixel >= job.windows.target_pixels) return;

  const Window<T> window(job.windows, pixel);
  const int taps = job.windows.kernel * job.windows.kernel;
  const float share = 1 / static_cast<float>(taps);
  Pack<float> pooled;
  for (float& value : pooled.at) value = job.is_max ? -INFINITY : 0;
  for (int t = 0; t < taps; ++t) {
    const auto tap = window.tap(t, channel);
    if (!tap.inside) continue;
    const Pack<float> values = window.preactivate(tap);
    for (int i = 0; i < kPack; ++i) {
      pooled.at[i] =
          job.is_max ? larger(pooled.at[i], values.at[i]) : pooled.at[i] + values.at[i] * share;
    }
  }
  T* out = static_cast<T*>(job.target) + int64_t{pixel} * job.pitch + channel;
  for (int i = 0; i < kPack; ++i) {
    if (channel + i >= job.windows.channels) continue;
    out[i] = narrow<T>(job.adds ? widen(out[i]) + pooled.at[i] : pooled.at[i]);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) transfer(const Transfer job) {
  const int index = block_index() * kThreads + thread_index();
  if (index >= job.values) return;
  T& value =
      static_cast<T*>(job.buffer)[int64_t{index / job.channels} * job.pitch + index % job.channels];
  if (job.direction == Transfer::kIn) {
    value = narrow<T>(job.dense[index]);
  } else {
    job.dense[index] = widen(value);
  }
}

}  // namespace

void launch(const Convolution& job, bool half, cudaStream_t stream) {
  const int blocks = divide_up(job.windows.target_pixels, kConvolutionSide) *
                     divide_up(job.matrix.outputs, kConvolutionSide);
  gpu::launch(half ? convolve<__half> : convolve<float>, blocks, kThreads, job, stream);
}

void launch(const Depthwise& job, bool half, cudaStream_t stream) {
  gpu::launch(half ? filter_channels<__half> : filter_channels<float>,
              ThreadsPack::blocks(job.windows), kThreads, job, stream);
}

void launch(const Pooling& job, bool half, cudaStream_t stream) {
  gpu::launch(half ? pool<__half> : pool<float>, ThreadsPack::blocks(job.windows), kThreads, job,
              stream);
}

void launch(const Transfer& job, bool half, cudaStream_t stream) {
  gpu::launch(half ? transfer<__half> : transfer<float>, divide_up(job.values, kThreads), kThreads,
              job, stream);
}

}  // namespace ratchet::cuda
