#include "cpu/image_network.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

namespace ratchet::cpu {
namespace {

// A convolution gathers this many windows at a time: enough to pay for reading the weights again,
// and few enough to stay in the second-level cache.
constexpr int kWindowsPerBatch = 54;

// The extra cache line keeps rows of a power-of-two length out of one cache set.
ptrdiff_t window_stride(const ImageStep& step) {
  return (step.window_size() / 16 + 1) * ptrdiff_t{16};
}

// The part of one output's window, along one axis, that is not padding.
struct Reach {
  int origin;  // the source index of the window's first tap
  Range taps;

  Reach(const ImageStep& step, int output, int extent)
      : origin(output * step.stride - step.padding),
        taps{std::max(0, -origin), std::min(step.kernel, extent - origin)} {}
};

const float* pixel_at(const float* buffer, const BufferShape& shape, int row, int column) {
  return buffer + (static_cast<ptrdiff_t>(row) * shape.columns + column) * shape.channels;
}

void keep_larger(const float* values, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = out[i] > values[i] ? out[i] : values[i];
}

void add_scaled(const float* values, float scale, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] += values[i] * scale;
}

void add(const ImageStep& step, const ImageBuffer& source, const ImageBuffer& target, Slice slice) {
  const Range pixels = slice.of(target.shape.pixels());
  for (ptrdiff_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    add_scaled(source.values + pixel * source.shape.channels, 1, step.in_channels,
               target.values + pixel * target.shape.channels + step.first_channel);
  }
}

// A buffer takes the memory of one that is no longer needed, so that a network stays in the cache.
std::vector<float*> allocate_buffers(const NetworkConfig& config, Arena& arena) {
  const size_t count = config.buffers.size();
  std::vector<size_t> last_use(count);
  for (size_t index = 0; index < config.steps.size(); ++index) {
    last_use[config.steps[index].source] = index;
    last_use[config.steps[index].target] = config.steps.size();  // an output, unless it is read
  }

  struct Block {
    size_t size;
    size_t last_use;
  };
  std::vector<Block> blocks{{config.buffers[0].size(), last_use[0]}};
  std::vector<std::optional<size_t>> block_of(count);
  block_of[0] = 0;
  for (size_t index = 0; index < config.steps.size(); ++index) {
    const int target = config.steps[index].target;
    if (block_of[target]) continue;
    auto block = std::ranges::find_if(blocks, [&](const Block& b) { return b.last_use < index; });
    if (block == blocks.end()) block = blocks.insert(block, Block{});
    *block = {std::max(block->size, config.buffers[target].size()), last_use[target]};
    block_of[target] = block - blocks.begin();
  }

  std::vector<float*> memory(blocks.size());
  std::ranges::transform(blocks, memory.begin(),
                         [&](const Block& b) { return arena.allocate<float>(b.size); });
  std::vector<float*> buffers(count);
  std::ranges::transform(block_of, buffers.begin(),
                         [&](auto block) { return block ? memory[*block] : nullptr; });
  return buffers;
}

}  // namespace

ImageNetwork::ImageNetwork(const Context& context, const NetworkConfig& config,
                           std::span<const ImageStepWeights> weights, Precision precision,
                           Arena& arena)
    : context_(context), config_(config) {
  const Precision width = at_least_fp16(precision);
  for (const ImageStep& step : config.steps) {
    const ImageStepWeights& own = weights[layers_.size()];
    Layer& layer = layers_.emplace_back();
    layer.step = step;
    layer.source = config.buffers[step.source];
    layer.target = config.buffers[step.target];
    layer.preactivation = copy_to(arena, own.preactivation);
    if (step.op == ImageOp::kSeparableConvolution) {
      layer.separable.emplace(context.kernels, own, width, arena);
    } else if (WinogradConvolution::suits(step, layer.target)) {
      layer.winograd.emplace(context.kernels, own.convolution, width, arena);
    } else if (step.convolves()) {
      layer.matrix = PackedMatrix(context.kernels, {own.convolution}, width, arena);
    }
  }
}

ImageNetwork::State ImageNetwork::new_state(Arena& arena, int threads) const {
  State state{allocate_buffers(config_, arena), {}};
  const auto scratch_size = [](const Layer& layer) -> size_t {
    if (layer.separable) return layer.separable->scratch_size();
    if (layer.winograd) return layer.winograd->scratch_size();
    return kWindowsPerBatch * window_stride(layer.step);
  };
  size_t largest = 0;
  for (const Layer& layer : layers_) largest = std::max(largest, scratch_size(layer));
  for (int slice = 0; slice < threads; ++slice) {
    state.scratch.push_back(arena.allocate<float>(largest));
  }
  return state;
}

std::span<const float> ImageNetwork::run(std::span<const float> pixels, const State& state) const {
  std::ranges::copy(pixels, state.buffers[0]);
  for (const Layer& layer : layers_) {
    const auto job = [&](Slice slice) { run_layer(layer, state, slice); };
    state.scratch.size() == 1 ? job({0, 1}) : context_.pool.run(job);
  }
  return {state.buffers[layers_.back().step.target], config_.output().size()};
}

void ImageNetwork::run_layer(const Layer& layer, const State& state, Slice slice) const {
  const ImageStep& step = layer.step;
  const ImageBuffer source{state.buffers[step.source], layer.source};
  const ImageBuffer target{state.buffers[step.target], layer.target};
  if (layer.separable) {
    layer.separable->run(step, source, target, state.scratch[slice.index], slice);
  } else if (layer.winograd) {
    layer.winograd->run(step, source, target, state.scratch[slice.index], slice);
  } else if (step.convolves()) {
    convolve(layer, state, slice);
  } else if (step.op == ImageOp::kAdd) {
    add(step, source, target, slice);
  } else {
    pool(layer, state, slice);
  }
}

void ImageNetwork::read_pixel(const Layer& layer, const float* pixel, float* out) const {
  if (layer.step.preactivation) {
    context_.kernels.preactivate(pixel, layer.preactivation.scale.data(),
                                 layer.preactivation.shift.data(), layer.step.in_channels, out);
  } else {
    std::copy_n(pixel, layer.step.in_channels, out);
  }
}

void ImageNetwork::gather_window(const Layer& layer, const float* source, int row, int column,
                                 float* out) const {
  const ImageStep& step = layer.step;
  const Reach ys(step, row, layer.source.rows);
  const Reach xs(step, column, layer.source.columns);
  if (ys.taps.size() < step.kernel || xs.taps.size() < step.kernel) {
    std::fill_n(out, step.window_size(), 0.0F);
  }
  const ptrdiff_t channels = step.in_channels;
  const bool plain_rows = !step.preactivation && channels == layer.source.channels;
  for (int y = ys.taps.begin; y < ys.taps.end; ++y) {
    const float* from = pixel_at(source, layer.source, ys.origin + y, xs.origin + xs.taps.begin);
    float* to = out + (y * step.kernel + xs.taps.begin) * channels;
    if (plain_rows) {
      std::copy_n(from, xs.taps.size() * channels, to);
      continue;
    }
    for (ptrdiff_t x = 0; x < xs.taps.size(); ++x) {
      read_pixel(layer, from + x * layer.source.channels, to + x * channels);
    }
  }
}

void ImageNetwork::gather_windows(const Layer& layer, const float* source, Range pixels,
                                  float* out) const {
  const ImageStep& step = layer.step;
  const BufferShape& shape = layer.source;
  const bool is_grey_3x3 = shape.channels == 1 && step.kernel == 3 && !step.preactivation;
  int row = pixels.begin / layer.target.columns;
  int column = pixels.begin % layer.target.columns;
  for (int pixel = pixels.begin; pixel < pixels.end; ++pixel, out += window_stride(step)) {
    const Reach ys(step, row, shape.rows);
    const Reach xs(step, column, shape.columns);
    if (is_grey_3x3 && ys.taps.size() == 3 &&
        xs.taps.size() == 3) {  // too little to call a copy for
      for (ptrdiff_t y = 0; y < 3; ++y) {
        std::memcpy(out + 3 * y, pixel_at(source, shape, ys.origin, xs.origin) + y * shape.columns,
                    3 * sizeof(float));
      }
    } else {
      gather_window(layer, source, row, column, out);
    }
    column = column + 1 < layer.target.columns ? column + 1 : 0;
    row += column == 0 ? 1 : 0;
  }
}

void ImageNetwork::convolve(const Layer& layer, const State& state, Slice slice) const {
  // On a small grid the weights outweigh the pixels, so threads split the outputs instead.
  const bool few_pixels = layer.target.pixels() <= kWindowsPerBatch * slice.count / 2;
  const int groups = few_pixels ? std::gcd(slice.count, layer.matrix.panels()) : 1;
  const Range panels = Slice{slice.index % groups, groups}.of(layer.matrix.panels());
  const Range pixels = Slice{slice.index / groups, slice.count / groups}.of(layer.target.pixels());

  const ImageStep& step = layer.step;
  const ptrdiff_t stride = window_stride(step);
  const ptrdiff_t target_stride = layer.target.channels;
  float* windows = state.scratch[slice.index];
  for (int first = pixels.begin; first < pixels.end; first += kWindowsPerBatch) {
    const int count = std::min(kWindowsPerBatch, pixels.end - first);
    gather_windows(layer, state.buffers[step.source], {first, first + count}, windows);
    float* out = state.buffers[step.target] + first * target_stride + step.first_channel;
    layer.matrix.multiply({windows, stride, count}, {out, target_stride, step.activation()},
                          panels);
  }
}

void ImageNetwork::pool(const Layer& layer, const State& state, Slice slice) const {
  const ImageStep& step = layer.step;
  const bool is_max = step.op == ImageOp::kMaxPool;
  const float share = 1 / static_cast<float>(step.kernel * step.kernel);
  const int channels = step.in_channels;
  float* pooled = state.scratch[slice.index];
  float* activated = pooled + channels;
  const Range pixels = slice.of(layer.target.pixels());
  for (int pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    float* out =
        state.buffers[step.target] + ptrdiff_t{pixel} * layer.target.channels + step.first_channel;
    float* result = step.accumulates ? pooled : out;
    std::fill_n(result, channels, is_max ? -std::numeric_limits<float>::infinity() : 0.0F);
    const Reach ys(step, pixel / layer.target.columns, layer.source.rows);
    const Reach xs(step, pixel % layer.target.columns, layer.source.columns);
    for (int y = ys.origin + ys.taps.begin; y < ys.origin + ys.taps.end; ++y) {
      for (int x = xs.origin + xs.taps.begin; x < xs.origin + xs.taps.end; ++x) {
        const float* tap = pixel_at(state.buffers[step.source], layer.source, y, x);
        if (step.preactivation) {
          read_pixel(layer, tap, activated);
          tap = activated;
        }
        is_max ? keep_larger(tap, channels, result) : add_scaled(tap, share, channels, result);
      }
    }
    if (step.accumulates) add_scaled(pooled, 1, channels, out);
  }
}

}  // namespace ratchet::cpu
