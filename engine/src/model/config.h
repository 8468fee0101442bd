// What a model file says about its networks. docs/model-file.md specifies every field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ratchet {

// The width of the weights. Sums are 32 bits wide in each.
enum class Precision : uint8_t { kFp32, kFp16, kInt8 };

enum class Resize : uint8_t { kBilinear, kNearest, kArea };

struct Preprocessing {
  int size;  // of the square that the image network takes
  Resize resize;
};

// A channel-last array of activations.
struct BufferShape {
  int rows;
  int columns;
  int channels;

  int pixels() const { return rows * columns; }
  size_t size() const { return static_cast<size_t>(pixels()) * channels; }
};

enum class ImageOp : uint8_t { kConvolution, kMaxPool, kAveragePool };

// Reads the first `in_channels` of one buffer and writes a range of channels in another.
struct ImageStep {
  std::string name;
  ImageOp op;
  int source;
  int in_channels;
  int target;
  int first_channel;
  int out_channels;
  int kernel;
  int stride;
  int padding;
  bool preactivation;  // scale, shift and ReLU on the values read, but not on the padding
  bool relu;           // on a convolution's result

  int window_size() const { return kernel * kernel * in_channels; }
};

// Buffer 0 is the image. The last step's target is the decoder's memory.
struct EncoderConfig {
  std::vector<BufferShape> buffers;
  std::vector<ImageStep> steps;

  const BufferShape& output() const { return buffers[steps.back().target]; }
};

// What the authors' frameworks add to a masked score. It is finite, so a query that is masked
// everywhere attends evenly.
inline constexpr float kMaskedScore = -1e9F;

struct DecoderConfig {
  int layers;
  int width;
  int heads;
  int head_width;
  int ffn_width;
  int vocabulary_size;
  int positions;
  float embedding_scale;
  float layer_norm_epsilon;
  float ffn_negative_slope;
  bool mask_pad_queries;

  int attention_width() const { return heads * head_width; }
};

struct SpecialTokens {
  int pad;
  int start;
  int end;
  std::optional<int> impression;  // ends the findings, where the model writes sections
};

struct Config {
  Precision precision;  // as saved
  int views;            // the most images of one study that the decoder attends to
  Preprocessing preprocessing;
  EncoderConfig encoder;
  DecoderConfig decoder;
  SpecialTokens tokens;

  int cells() const { return encoder.output().pixels(); }  // of one view
  // A study's views lie end to end in the decoder's memory.
  int memory_cells() const { return views * cells(); }
  // The values that one token's attention record takes.
  size_t attention_size() const { return static_cast<size_t>(decoder.heads) * memory_cells(); }
};

// Throws ModelError unless the result is safe to run.
Config parse_config(std::string_view config_json, std::string_view preprocessing_json);

}  // namespace ratchet
