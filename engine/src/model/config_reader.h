// Reads the fields that several kinds of model file have, as docs/model-file.md specifies them.
// Each function throws ModelError unless its result is safe to run.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/json_view.h"

namespace ratchet {

// Far above any real model, and low enough that products of sizes fit their types.
inline constexpr int kMaxImageSide = 2048;
inline constexpr int kMaxWidth = 1 << 16;
inline constexpr int kMaxVocabulary = 1 << 20;
inline constexpr int kMaxLayers = 1024;

int read_int(const JsonView& field, int least, int most);
std::vector<std::string> read_names(const JsonView& json);

// The last step's target must be written whole, and so must the buffers in `outputs`.
NetworkConfig read_network(const JsonView& json, std::string name, int batch = 1,
                           const std::vector<int>& outputs = {});

// The preprocessing of a model whose input is square.
Preprocessing read_square(const JsonView& json);

// A model with only its first network, which gets that name, and its head if it has one.
Config read_encoder(const JsonView& json, const Preprocessing& input, std::string name);

// Adds the decoder's sizes and the special tokens, but no memory or stack.
void read_decoder(const JsonView& json, Config& config);

struct CrossAttention {
  const char* name;  // in its layer's tensors
  int memory;
};

// Layers of self-attention, then each of `attentions`, and then a feed-forward. Their tensors are
// named `<prefix>.<layer>`. The last layer's first cross-attention is the one recorded.
struct Layers {
  std::string prefix;
  int count;
  std::vector<CrossAttention> attentions;
};

void add_stack(DecoderConfig& decoder, std::string name, const Layers& layers,
               std::optional<int> opening_token = std::nullopt);

// A request's time and memory are products of sizes, which a small file can make vast.
void limit_cost(const char* what, double values, int power_of_two);
void limit_costs(const Config& config);

}  // namespace ratchet
