#include "c/images.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "c/arguments.h"
#include "image/tone.h"

namespace ratchet::c {
namespace {

constexpr int64_t kMaxPixels = 100'000'000;
constexpr float kRoundingSlack = 1e-3F;

void check_size(const ratchet_image& image) {
  if (image.rows < 1 || image.columns < 1) {
    fail<ImageError>("is empty: ", image.columns, " x ", image.rows, " pixels.");
  }
  if (int64_t{image.rows} * image.columns > kMaxPixels) {
    fail<ImageError>("is too large: ", image.columns, " x ", image.rows,
                     " pixels, above the limit of 100 megapixels.");
  }
}

size_t checked_stride(const ratchet_image& image, size_t row_bytes) {
  const size_t stride = image.row_stride == 0 ? row_bytes : image.row_stride;
  if (stride < row_bytes) {
    fail<std::invalid_argument>("row_stride is ", stride, ", but a row takes ", row_bytes,
                                " bytes.");
  }
  if (image.byte_count < row_bytes ||
      (image.byte_count - row_bytes) / stride + 1 < static_cast<size_t>(image.rows)) {
    fail<std::invalid_argument>("byte_count is ", image.byte_count, ", too few for ", image.rows,
                                " rows of ", row_bytes, " bytes that start ", stride, " apart.");
  }
  return stride;
}

// Returns the samples as floats, having shown each to `visit`.
template <typename Sample, typename Visit>
std::vector<float> read_samples(const ratchet_image& image, const Visit& visit) {
  const size_t stride = checked_stride(image, image.columns * sizeof(Sample));
  const auto* bytes = static_cast<const std::byte*>(required(image.pixels, "pixels"));
  std::vector<Sample> row(image.columns);
  std::vector<float> pixels;
  pixels.reserve(image.rows * row.size());
  for (int y = 0; y < image.rows; ++y) {
    std::memcpy(row.data(), bytes + y * stride, row.size() * sizeof(Sample));
    std::ranges::for_each(row, visit);
    pixels.insert(pixels.end(), row.begin(), row.end());
  }
  return pixels;
}

template <typename Sample>
std::vector<float> from_integers(const ratchet_image& image) {
  Sample least = std::numeric_limits<Sample>::max();
  Sample most = 0;
  std::vector<float> pixels = read_samples<Sample>(image, [&](Sample s) {
    least = std::min(least, s);
    most = std::max(most, s);
  });
  const GreyScale scale = grey_scale(sample_of({pixels.data(), image.rows, image.columns}),
                                     {static_cast<double>(least), static_cast<double>(most)}, true);
  const auto black = static_cast<float>(scale.black);
  const auto range = static_cast<float>(std::max(scale.white - scale.black, 1.0));
  for (float& pixel : pixels) pixel = std::clamp((pixel - black) / range, 0.0F, 1.0F);
  return pixels;
}

std::vector<float> from_floats(const ratchet_image& image) {
  int in_range = 0;
  std::vector<float> pixels = read_samples<float>(
      image, [&](float s) { in_range += std::abs(s - 0.5F) <= 0.5F + kRoundingSlack ? 1 : 0; });
  if (in_range != std::ssize(pixels)) {
    if (!std::ranges::all_of(pixels, [](float pixel) { return std::isfinite(pixel); })) {
      fail<ImageError>("holds NaN or infinity.");
    }
    const auto [low, high] = std::ranges::minmax(pixels);
    fail<ImageError>("holds floats from ", low, " to ", high, ", so black and white are ambiguous.",
                     " Scale the range to [0, 1], or pass the original integers.");
  }
  for (float& pixel : pixels) pixel = std::clamp(pixel, 0.0F, 1.0F);
  return pixels;
}

std::vector<float> grey_values(const ratchet_image& image) {
  check_size(image);
  if (image.type == RATCHET_UINT8) return from_integers<uint8_t>(image);
  if (image.type == RATCHET_UINT16) return from_integers<uint16_t>(image);
  if (image.type == RATCHET_FLOAT32) return from_floats(image);
  fail<std::invalid_argument>(
      "type must be RATCHET_UINT8, RATCHET_UINT16 or RATCHET_FLOAT32, but got ", image.type, ".");
}

// Not std::toupper, which follows the host program's locale.
std::string upper_case(const char* tag) {
  std::string upper = tag == nullptr ? "" : tag;
  for (char& c : upper) c = 'a' <= c && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return upper;
}

}  // namespace

CheckedImage::CheckedImage(const ratchet_image& image)
    : image_(image), pixels_(grey_values(image)) {
  if (std::ranges::adjacent_find(pixels_, std::not_equal_to()) == pixels_.end()) {
    fail<ImageError>("is blank: every pixel has the same value.");
  }
}

View CheckedImage::view() const {
  return {.image = {pixels_.data(), image_.rows, image_.columns},
          .modality = upper_case(image_.modality),
          .body_part = upper_case(image_.body_part),
          .view_position = upper_case(image_.view_position),
          .presentation_intent = upper_case(image_.presentation_intent),
          .patient_age = upper_case(image_.patient_age)};
}

}  // namespace ratchet::c
