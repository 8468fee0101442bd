#include "gpu/buffers.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ratchet::gpu {
namespace {

constexpr size_t kAlignment = 256;

Binding binding(std::string name, const void* address, const char* type,
                std::vector<int64_t> shape) {
  return {std::move(name), reinterpret_cast<uintptr_t>(address), type, std::move(shape)};
}

size_t entries(const Config& config) { return size_t{kMaxSlots} * config.decoder.positions; }

size_t most_features(const Config& config) {
  return std::max(config.encoder.output().size(),
                  config.hierarchy ? kPatches * config.hierarchy->patches.output().size() : 0);
}

std::vector<std::string> in_each_layer(const char* attention, const DecoderConfig& decoder) {
  std::vector<std::string> names(decoder.layers);
  for (int layer = 0; layer < decoder.layers; ++layer) names[layer] = concat(attention, ".", layer);
  return names;
}

std::vector<std::string> text_attentions(const DecoderConfig& decoder) {
  std::vector<std::string> names = in_each_layer("self", decoder);
  for (int layer = 0; layer < decoder.impression_layers; ++layer) {
    names.push_back(concat("impression.", layer, ".self"));
    names.push_back(concat("impression.", layer, ".cross"));
  }
  return names;
}

}  // namespace

Buffers::Buffers(const Config& config, Precision precision, cudaStream_t stream)
    : config_(config),
      half_(precision == Precision::kFp16),
      stream_(stream),
      input_(new_array<float>(input_size(), stream)),
      features_(most_features(config), stream),
      control_(1, stream),
      history_(entries(config), stream),
      picks_(entries(config), stream),
      attention_record_(entries(config) * config.attention_size(), stream),
      present_(new_array<int32_t>(size_t{kMaxSlots} * config.views, stream)),
      text_(new_cache(text_attentions(config.decoder), config.decoder.positions)),
      image_(new_cache(in_each_layer("cross", config.decoder), config.memory_cells())),
      tags_(config.hierarchy
                ? new_cache(in_each_layer("tags", config.decoder), config.memory_tags())
                : Cache{}),
      encoded_(new_array<std::byte>(
          image_.tensors() * std::max(kEncoderBatch * view_bytes(), tags_.slot_bytes), stream)),
      new_rows_(new_array<std::byte>(text_.tensors() * row_bytes() * kMaxSlots, stream)),
      logits_(new_array<float>(size_t{kMaxSlots} * config.decoder.vocabulary_size, stream)),
      attention_(new_array<float>(kMaxSlots * config.attention_size(), stream)) {}

size_t Buffers::input_size() const {
  const size_t image = config_.encoder.buffers[0].size();
  if (!config_.hierarchy) return kEncoderBatch * image;
  const size_t memory_rows = std::max(config_.cells(), config_.memory_tags());
  return std::max({image, kPatches * config_.hierarchy->patches.buffers[0].size(),
                   memory_rows * config_.decoder.width});
}

size_t Buffers::row_bytes() const {
  return config_.decoder.attention_width() * (half_ ? sizeof(uint16_t) : sizeof(float));
}

Buffers::Cache Buffers::new_cache(std::vector<std::string> attentions, int length) const {
  const size_t slot_bytes = length * row_bytes();
  const size_t tensor_bytes = (kMaxSlots * slot_bytes + kAlignment - 1) / kAlignment * kAlignment;
  Cache cache{std::move(attentions), length, slot_bytes, tensor_bytes, nullptr};
  cache.memory = new_array<std::byte>(cache.tensors() * tensor_bytes, stream_);
  return cache;
}

std::vector<Binding> Buffers::bindings(Network network) const {
  const DecoderConfig& decoder = config_.decoder;
  const auto keys_values = [&](const char* name, int length) {
    return binding(name, encoded_.get(), cache_type(),
                   {1, image_.tensors(), decoder.heads, length, decoder.head_width});
  };
  if (network == Network::kView || network == Network::kTags) {
    const int length = network == Network::kView ? config_.cells() : config_.memory_tags();
    return {binding("memory", input(), "float32", {length, decoder.width}),
            keys_values("cache", length)};
  }
  const bool of_patches = config_.hierarchy && network == Network::kPatches;
  const EncoderConfig& steps = of_patches ? config_.hierarchy->patches : config_.encoder;
  const int batch = of_patches ? kPatches : 1;
  const int views = views_in(network);
  return {binding("images", input(), "float32",
                  {batch, views, steps.buffers[0].rows, steps.buffers[0].columns}),
          config_.hierarchy ? binding("features", features_.device(), "float32",
                                      {batch, steps.output().pixels(), steps.output().channels})
                            : keys_values("image_cache", views * config_.cells())};
}

std::vector<Binding> Buffers::step_bindings(int batch) const {
  const DecoderConfig& decoder = config_.decoder;
  static_assert(offsetof(Control, position) == 0);
  std::vector<int64_t> attention = {batch, decoder.heads, config_.memory_cells()};
  if (decoder.impression_layers > 0)
    attention = {batch, static_cast<int64_t>(config_.attention_size())};
  std::vector<Binding> bindings = {
      binding("history", history_.device(), "int32", {batch, decoder.positions}),
      binding("position", control_.device(), "int32", {batch}),
      binding("logits", logits_.get(), "float32", {batch, decoder.vocabulary_size}),
      binding("attention", attention_.get(), "float32", attention),
      binding("new_rows", new_rows_.get(), cache_type(),
              {batch, text_.tensors(), decoder.heads, decoder.head_width})};
  if (config_.views > 1) {
    bindings.push_back(binding("cross.present", present(), "int32", {batch, config_.views}));
  }
  for (const Cache* cache : {&text_, &image_, &tags_}) {
    for (int tensor = 0; tensor < cache->tensors(); ++tensor) {
      bindings.push_back(
          binding(cache->attentions[tensor / 2] + (tensor % 2 == 0 ? ".keys" : ".values"),
                  cache->tensor(tensor), cache_type(),
                  {batch, decoder.heads, cache->length, decoder.head_width}));
    }
  }
  return bindings;
}

Advance Buffers::advance_job() const {
  const DecoderConfig& decoder = config_.decoder;
  return {.logits = logits_.get(),
          .attention = attention_.get(),
          .new_rows = new_rows_.get(),
          .control = control_.device(),
          .history = history_.device(),
          .cache = text_.memory.get(),
          .cache_stride = static_cast<int64_t>(text_.tensor_bytes / (half_ ? 2 : 4)),
          .picks = picks_.device(),
          .attention_record = attention_record_.device(),
          .vocabulary = decoder.vocabulary_size,
          .end_token = config_.tokens.end,
          .positions = decoder.positions,
          .attention_size = static_cast<int>(config_.attention_size()),
          .cache_tensors = text_.tensors(),
          .heads = decoder.heads,
          .head_width = decoder.head_width,
          .half_cache = half_};
}

void Buffers::store_view(int slot, int view, Network network, int index) const {
  const size_t views = config_.views;
  if (view == 0) clear_cache(text_, slot);
  if (views > 1) {
    const auto mark = [&](int first, size_t count, bool present) {
      check(cudaMemsetAsync(present_.get() + slot * views + first, present ? 1 : 0,
                            count * sizeof(int32_t), stream_),
            "note a study's views");
    };
    if (view == 0) {
      clear_cache(image_, slot);
      mark(0, views, false);
    }
    mark(view, 1, true);
  }
  // On both sides a head's views lie end to end. So the heads of one view are one run only if
  // there is no other.
  const size_t encoded = views_in(network);
  const size_t runs = views > 1 || encoded > 1 ? config_.decoder.heads : 1;
  const size_t run_bytes = view_bytes() / runs;
  std::byte* first = image_.memory.get() + slot * image_.slot_bytes + view * run_bytes;
  for (size_t run = 0; run < runs; ++run) {
    check(cudaMemcpy2DAsync(first + run * views * run_bytes, image_.tensor_bytes,
                            encoded_.get() + (run * encoded + index) * run_bytes,
                            encoded * view_bytes(), run_bytes, image_.tensors(),
                            cudaMemcpyDeviceToDevice, stream_),
          "store an image's keys and values");
  }
}

void Buffers::store_tags(int slot) const {
  check(cudaMemcpy2DAsync(tags_.memory.get() + slot * tags_.slot_bytes, tags_.tensor_bytes,
                          encoded_.get(), tags_.slot_bytes, tags_.slot_bytes, tags_.tensors(),
                          cudaMemcpyDeviceToDevice, stream_),
        "store the tags' keys and values");
}

void Buffers::copy_slot(int from, int to, Range positions) const {
  const auto copy_row = [&](int32_t* rows, size_t length) {
    check(cudaMemcpyAsync(rows + to * length, rows + from * length, length * sizeof(int32_t),
                          cudaMemcpyDeviceToDevice, stream_),
          "copy a beam");
  };
  if (positions.begin == 0) {
    copy_cache(image_, from, to);
    if (config_.hierarchy) copy_cache(tags_, from, to);
    if (config_.views > 1) copy_row(present_.get(), config_.views);
  }
  copy_cache(text_, from, to);
  copy_row(history_.device(), config_.decoder.positions);
}

// Each tensor's slot is one block, so whole slots take one copy where ranges would take many.
void Buffers::copy_cache(const Cache& cache, int from, int to) const {
  std::byte* slots = cache.memory.get();
  check(cudaMemcpy2DAsync(slots + to * cache.slot_bytes, cache.tensor_bytes,
                          slots + from * cache.slot_bytes, cache.tensor_bytes, cache.slot_bytes,
                          cache.tensors(), cudaMemcpyDeviceToDevice, stream_),
        "copy a beam's keys and values");
}

// Unwritten rows get a weight of zero, but a NaN left by an earlier report would survive that.
void Buffers::clear_cache(const Cache& cache, int slot) const {
  check(cudaMemset2DAsync(cache.memory.get() + slot * cache.slot_bytes, cache.tensor_bytes, 0,
                          cache.slot_bytes, cache.tensors(), stream_),
        "clear the key/value cache");
}

}  // namespace ratchet::gpu
