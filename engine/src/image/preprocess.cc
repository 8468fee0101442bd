// The bilinear and nearest recipes follow the RATCHET authors' programs to the last rounding,
// because a model is only right on the geometry that it was trained with.
#include "image/preprocess.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace ratchet {
namespace {

float* output_row(NetworkInput& input, int row) {
  const int top = static_cast<int>(input.vertical.start);
  const int left = static_cast<int>(input.horizontal.start);
  return &input.pixels[static_cast<size_t>(top + row) * input.columns + left];
}

// TensorFlow's resize_with_pad, in float32. Its rounding leaves some long sides one pixel short.
AxisPlacement fit_as_tensorflow(int extent, int longest, int size) {
  const auto side = static_cast<float>(size);
  const float length = static_cast<float>(extent) / (static_cast<float>(longest) / side);
  return {extent, std::max(0.0F, std::floor((side - length) / 2)), std::floor(length)};
}

struct Interpolation {
  int low;
  int high;
  float weight;
};

std::vector<Interpolation> interpolations(const AxisPlacement& axis) {
  const float step = static_cast<float>(axis.extent) / static_cast<float>(axis.length);
  std::vector<Interpolation> result(static_cast<size_t>(axis.length));
  for (size_t i = 0; i < result.size(); ++i) {
    const float at = (static_cast<float>(i) + 0.5F) * step - 0.5F;
    result[i] = {std::clamp(static_cast<int>(std::floor(at)), 0, axis.extent - 1),
                 std::min(static_cast<int>(std::ceil(at)), axis.extent - 1), at - std::floor(at)};
  }
  return result;
}

void resize_bilinear(const Image& image, NetworkInput& input) {
  const auto mix = [](float a, float b, float weight) { return a + (b - a) * weight; };
  const std::vector<Interpolation> columns = interpolations(input.horizontal);
  int row = 0;
  for (const Interpolation& y : interpolations(input.vertical)) {
    const float* above = image.row(y.low);
    const float* below = image.row(y.high);
    float* out = output_row(input, row++);
    for (const Interpolation& x : columns) {
      *out++ = mix(mix(above[x.low], above[x.high], x.weight),
                   mix(below[x.low], below[x.high], x.weight), y.weight);
    }
  }
}

// The nearest recipe pads to a square first, with an odd extra line before the image.
int lines_before(int extent, int longest) { return (longest - extent + 1) / 2; }

AxisPlacement fit_padded(int extent, int longest, int size) {
  const double scale = static_cast<double>(size) / longest;
  return {extent, lines_before(extent, longest) * scale, extent * scale};
}

void resize_nearest(const Image& image, NetworkInput& input) {
  const int longest = std::max(image.rows, image.columns);
  const double step = 1 / (static_cast<double>(input.rows) / longest);
  const auto source = [&](int index, int extent) {
    return std::min(static_cast<int>(index * step), longest - 1) - lines_before(extent, longest);
  };
  for (int row = 0; row < input.rows; ++row) {
    const int y = source(row, image.rows);
    if (y < 0 || y >= image.rows) continue;
    for (int column = 0; column < input.columns; ++column) {
      const int x = source(column, image.columns);
      if (0 <= x && x < image.columns) input.pixels[row * input.columns + column] = image.row(y)[x];
    }
  }
}

AxisPlacement fit_centred(int extent, int longest, int size) {
  const double length = std::round(static_cast<double>(extent) * size / longest);
  return {extent, std::floor((size - length) / 2), length};
}

// One source pixel's share of one pixel of the frame, along one axis.
struct Share {
  int output;
  int source;
  float weight;
};

// Averages what each output pixel covers, so a detector's noise and grid lines do not alias.
std::vector<Share> area_shares(const AxisPlacement& axis, int /*size*/) {
  const double step = axis.extent / axis.length;
  std::vector<Share> shares;
  for (int output = 0; output < axis.length; ++output) {
    const double from = output * step;
    const double to = std::min(from + step, static_cast<double>(axis.extent));
    for (int source = static_cast<int>(from); source < to; ++source) {
      const double overlap =
          std::min(to, source + 1.0) - std::max(from, static_cast<double>(source));
      shares.push_back(
          {static_cast<int>(axis.start) + output, source, static_cast<float>(overlap / step)});
    }
  }
  return shares;
}

// Pillow's and torchvision's bilinear filter, which widens as the image shrinks.
std::vector<Share> triangle_shares(const AxisPlacement& axis, int size) {
  const double step = axis.extent / axis.length;
  const double reach = std::max(step, 1.0);
  std::vector<Share> shares;
  for (int output = 0; output < size; ++output) {
    const double centre = (output - axis.start + 0.5) * step;
    const auto weight = [&](int at) {
      return std::max(1 - std::abs(at + 0.5 - centre) / reach, 0.0);
    };
    const int first = std::max(static_cast<int>(std::lround(centre - reach)), 0);
    const int end = std::min(static_cast<int>(std::lround(centre + reach)), axis.extent);
    double total = 0;
    for (int source = first; source < end; ++source) total += weight(source);
    for (int source = first; source < end; ++source) {
      shares.push_back({output, source, static_cast<float>(weight(source) / total)});
    }
  }
  return shares;
}

template <auto kSharesAlong>
void resample(const Image& image, NetworkInput& input) {
  const std::vector<Share> across = kSharesAlong(input.horizontal, input.columns);
  const std::vector<Share> down = kSharesAlong(input.vertical, input.rows);
  std::vector<float> line(image.columns);
  for (auto share = down.begin(); share != down.end();) {
    const int row = share->output;
    std::ranges::fill(line, 0.0F);
    for (; share != down.end() && share->output == row; ++share) {
      const float* source = image.row(share->source);
      const float weight = share->weight;
      for (size_t x = 0; x < line.size(); ++x) line[x] += weight * source[x];
    }
    float* out = &input.pixels[static_cast<size_t>(row) * input.columns];
    for (const auto& [column, x, weight] : across) out[column] += weight * line[x];
  }
}

AxisPlacement fit_stretched(int extent, int /*longest*/, int size) {
  return {extent, 0, static_cast<double>(size)};
}

// Averages a few evenly spread samples for each pixel, so its cost is the same at any image size.
void resize_stretched(const Image& image, NetworkInput& input) {
  constexpr int kSamples = 4;  // along each side of a pixel
  const auto source = [](int64_t sample, int extent, int64_t size) {
    return static_cast<int>((2 * sample + 1) * extent / (2 * size * kSamples));
  };
  std::vector<int> columns(static_cast<size_t>(input.columns) * kSamples);
  for (int x = 0; x < std::ssize(columns); ++x)
    columns[x] = source(x, image.columns, input.columns);
  for (int y = 0; y < input.rows * kSamples; ++y) {
    const float* row = image.row(source(y, image.rows, input.rows));
    float* out = output_row(input, y / kSamples);
    for (size_t x = 0; x < columns.size(); ++x) {
      out[x / kSamples] += row[columns[x]] / (kSamples * kSamples);
    }
  }
}

void standardize(std::vector<float>& pixels) {
  const auto count = static_cast<double>(pixels.size());
  const auto mean = static_cast<float>(std::accumulate(pixels.begin(), pixels.end(), 0.0) / count);
  for (float& pixel : pixels) pixel -= mean;
  const double squares = std::inner_product(pixels.begin(), pixels.end(), pixels.begin(), 0.0);
  const auto scale = static_cast<float>(1 / std::sqrt(squares / count + 1e-8));
  for (float& pixel : pixels) pixel *= scale;
}

struct Method {
  AxisPlacement (*fit)(int extent, int longest, int size);
  void (*resize)(const Image&, NetworkInput&);
};

Method method_of(Resize resize) {
  if (resize == Resize::kBilinear) return {fit_as_tensorflow, resize_bilinear};
  if (resize == Resize::kNearest) return {fit_padded, resize_nearest};
  if (resize == Resize::kStretch) return {fit_stretched, resize_stretched};
  if (resize == Resize::kArea) return {fit_centred, resample<area_shares>};
  return {fit_stretched, resample<triangle_shares>};
}

// torchvision's Resize(short_side) and CenterCrop(size), with their roundings.
AxisPlacement fit_cropped(int extent, int shortest, const Preprocessing& recipe) {
  const double length = std::floor(static_cast<double>(recipe.short_side) * extent / shortest);
  return {extent, -std::nearbyint((length - recipe.rows) / 2), length};
}

}  // namespace

NetworkInput preprocess(const Image& image, const Preprocessing& recipe) {
  const Method method = method_of(recipe.resize);
  // The axis that fills the frame sets the scale.
  const bool is_tall = int64_t{image.rows} * recipe.columns >= int64_t{image.columns} * recipe.rows;
  const int longest = std::max(is_tall ? image.rows : image.columns, 1);
  const int size = is_tall ? recipe.rows : recipe.columns;
  NetworkInput input{
      .rows = recipe.rows,
      .columns = recipe.columns,
      .pixels = std::vector<float>(static_cast<size_t>(recipe.rows) * recipe.columns),
      .vertical = method.fit(image.rows, longest, size),
      .horizontal = method.fit(image.columns, longest, size)};
  if (recipe.rows != recipe.columns) {
    input.vertical.start = std::floor((recipe.rows - input.vertical.length) / 2);
    input.horizontal.start = std::floor((recipe.columns - input.horizontal.length) / 2);
  }
  if (recipe.resize == Resize::kCrop) {
    const int shortest = std::max(std::min(image.rows, image.columns), 1);
    input.vertical = fit_cropped(image.rows, shortest, recipe);
    input.horizontal = fit_cropped(image.columns, shortest, recipe);
  }
  if (input.vertical.length < 1 || input.horizontal.length < 1) {
    fail<ImageError>("an image of ", image.columns, " x ", image.rows,
                     " pixels is too narrow to be a radiograph.");
  }
  method.resize(image, input);
  if (recipe.standardize) standardize(input.pixels);
  return input;
}

NetworkInput preprocess_part(const Image& image, const Box& part, const Preprocessing& recipe) {
  NetworkInput input = preprocess({image.row(part.top) + part.left, part.bottom - part.top,
                                   part.right - part.left, image.stride},
                                  recipe);
  input.vertical.skipped = part.top;
  input.horizontal.skipped = part.left;
  return input;
}

}  // namespace ratchet
