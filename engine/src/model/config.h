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

// What is outside the decoder is bound by arithmetic, and gains nothing from int8.
inline Precision at_least_fp16(Precision precision) {
  return precision == Precision::kInt8 ? Precision::kFp16 : precision;
}

enum class Resize : uint8_t { kBilinear, kNearest, kArea };

struct Preprocessing {
  int rows;  // of the image network's input, which only kArea can fit if it is not square
  int columns;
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

// A separable convolution is a 3x3 filter on each channel alone, and then a 1x1 convolution.
enum class ImageOp : uint8_t { kConvolution, kSeparableConvolution, kMaxPool, kAveragePool };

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
  bool overhang;       // max pooling keeps a last window that reaches beyond the source
  bool add;            // max pooling adds to what its target holds

  bool is_pooling() const { return op == ImageOp::kMaxPool || op == ImageOp::kAveragePool; }
  int window_size() const { return kernel * kernel * in_channels; }
  int matrix_inputs() const { return op == ImageOp::kConvolution ? window_size() : in_channels; }
};

// An image network. Buffer 0 is its input, and the last step's target is its output.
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
  int impression_layers;  // which take over from `layers` at the impression token; or 0

  int attention_width() const { return heads * head_width; }
};

struct SpecialTokens {
  int pad;
  int start;
  int end;
  std::optional<int> impression;  // ends the findings, where the model writes sections
};

inline constexpr int kPatchesPerSide = 4;
inline constexpr int kPatches = kPatchesPerSide * kPatchesPerSide;
inline constexpr int kAnchorValues = 5;  // a logit, and offsets to the centre, width and height

struct LungFinderConfig {
  EncoderConfig network;
  std::vector<int> outputs;  // buffers that hold kAnchorValues for each anchor in turn
  float margin;              // of the box, on each side of the crop

  int anchors() const;
};

struct TaggerConfig {
  std::vector<std::string> tags;
  int top;  // how many are ranked, and how many the decoder attends to
  int heads;
  int head_width;
  int width;
};

// What Srinivasan et al.'s model has beside an encoder and a decoder.
struct HierarchyConfig {
  LungFinderConfig lungs;
  EncoderConfig patches;  // from one patch to its embedding
  int patch_step_down;
  int patch_step_across;
  int abnormality_width;
  float abnormality_threshold;
  TaggerConfig tagger;
};

struct Config {
  Precision precision;  // as saved
  int views;            // the most images of one study that the decoder attends to
  Preprocessing preprocessing;
  EncoderConfig encoder;  // ends in a view's memory, or with a hierarchy, in its features
  DecoderConfig decoder;
  SpecialTokens tokens;
  std::optional<HierarchyConfig> hierarchy;

  int cells() const { return encoder.output().pixels(); }  // of one view
  // A study's views lie end to end in the decoder's memory.
  int memory_cells() const { return views * cells(); }
  int memory_tags() const { return hierarchy ? hierarchy->tagger.top : 0; }

  // The values that one token's attention record takes, and its two parts.
  size_t attention_size() const { return image_attention_size() + findings_attention_size(); }
  size_t image_attention_size() const {
    return static_cast<size_t>(decoder.heads) * memory_cells();
  }
  size_t findings_attention_size() const {
    return decoder.impression_layers > 0 ? static_cast<size_t>(decoder.heads) * decoder.positions
                                         : 0;
  }
};

// Throws ModelError unless the result is safe to run.
Config parse_config(std::string_view config_json, std::string_view preprocessing_json);

}  // namespace ratchet
