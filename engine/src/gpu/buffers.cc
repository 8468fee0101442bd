#include "gpu/buffers.h"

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

}  // namespace

Buffers::Buffers(const Config& config, Precision precision, cudaStream_t stream)
    : config_(config),
      half_(precision == Precision::kFp16),
      stream_(stream),
      pixels_(config.encoder.buffers[0].size(), stream),
      control_(1, stream),
      history_(entries(config), stream),
      picks_(entries(config), stream),
      attention_record_(entries(config) * config.attention_size(), stream),
      present_(size_t{kMaxSlots} * config.views, stream),
      text_(new_cache(config.decoder.positions)),
      image_(new_cache(config.memory_cells())),
      encoded_(new_array<std::byte>(cache_tensors() * view_bytes(), stream)),
      new_rows_(new_array<std::byte>(cache_tensors() * row_bytes() * kMaxSlots, stream)),
      logits_(new_array<float>(size_t{kMaxSlots} * config.decoder.vocabulary_size, stream)),
      attention_(new_array<float>(kMaxSlots * config.attention_size(), stream)) {}

size_t Buffers::row_bytes() const {
  return config_.decoder.attention_width() * (half_ ? sizeof(uint16_t) : sizeof(float));
}

Buffers::Cache Buffers::new_cache(int length) const {
  const size_t slot_bytes = length * row_bytes();
  const size_t tensor_bytes = (kMaxSlots * slot_bytes + kAlignment - 1) / kAlignment * kAlignment;
  return {length, slot_bytes, tensor_bytes,
          new_array<std::byte>(cache_tensors() * tensor_bytes, stream_)};
}

std::vector<Binding> Buffers::encoder_bindings() const {
  const DecoderConfig& decoder = config_.decoder;
  const int side = config_.preprocessing.rows;
  return {binding("images", pixels_.device(), "float32", {1, 1, side, side}),
          binding("image_cache", encoded_.get(), cache_type(),
                  {1, cache_tensors(), decoder.heads, config_.cells(), decoder.head_width})};
}

std::vector<Binding> Buffers::step_bindings(int batch) const {
  const DecoderConfig& decoder = config_.decoder;
  static_assert(offsetof(Control, position) == 0);
  std::vector<Binding> bindings = {
      binding("history", history_.device(), "int32", {batch, decoder.positions}),
      binding("position", control_.device(), "int32", {batch}),
      binding("logits", logits_.get(), "float32", {batch, decoder.vocabulary_size}),
      binding("attention", attention_.get(), "float32",
              {batch, decoder.heads, config_.memory_cells()}),
      binding("new_rows", new_rows_.get(), cache_type(),
              {batch, cache_tensors(), decoder.heads, decoder.head_width})};
  if (config_.views > 1) {
    bindings.push_back(binding("cross.present", present(), "int32", {batch, config_.views}));
  }
  for (const auto& [kind, cache] : {std::pair{"self", &text_}, std::pair{"cross", &image_}}) {
    for (int tensor = 0; tensor < cache_tensors(); ++tensor) {
      bindings.push_back(
          binding(concat(kind, ".", tensor / 2, tensor % 2 == 0 ? ".keys" : ".values"),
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
          .cache_tensors = cache_tensors(),
          .heads = decoder.heads,
          .head_width = decoder.head_width,
          .half_cache = half_};
}

void Buffers::store_view(int slot, int view) const {
  const size_t views = config_.views;
  if (view == 0) clear_cache(text_, slot);
  if (views > 1) {
    if (view == 0) clear_cache(image_, slot);
    for (int i = 0; i < config_.views; ++i) present_.host()[slot * views + i] = i <= view ? 1 : 0;
    present_.upload(slot * views, views);
  }
  // A head's views lie end to end, so the heads of one view are one run only if there is no other.
  const size_t runs = views > 1 ? config_.decoder.heads : 1;
  const size_t run_bytes = view_bytes() / runs;
  std::byte* first = image_.memory.get() + slot * image_.slot_bytes + view * run_bytes;
  for (size_t run = 0; run < runs; ++run) {
    check(cudaMemcpy2DAsync(first + run * views * run_bytes, image_.tensor_bytes,
                            encoded_.get() + run * run_bytes, view_bytes(), run_bytes,
                            cache_tensors(), cudaMemcpyDeviceToDevice, stream_),
          "store an image's keys and values");
  }
}

void Buffers::copy_slot(int from, int to, Range positions) const {
  const auto copy_row = [&](int32_t* rows, size_t length) {
    check(cudaMemcpyAsync(rows + to * length, rows + from * length, length * sizeof(int32_t),
                          cudaMemcpyDeviceToDevice, stream_),
          "copy a beam");
  };
  if (positions.begin == 0) {
    copy_cache(image_, from, to);
    if (config_.views > 1) copy_row(present_.device(), config_.views);
  }
  copy_cache(text_, from, to);
  copy_row(history_.device(), config_.decoder.positions);
}

// Each tensor's slot is one block, so whole slots take one copy where ranges would take many.
void Buffers::copy_cache(const Cache& cache, int from, int to) const {
  std::byte* slots = cache.memory.get();
  check(cudaMemcpy2DAsync(slots + to * cache.slot_bytes, cache.tensor_bytes,
                          slots + from * cache.slot_bytes, cache.tensor_bytes, cache.slot_bytes,
                          cache_tensors(), cudaMemcpyDeviceToDevice, stream_),
        "copy a beam's keys and values");
}

// Unwritten rows get a weight of zero, but a NaN left by an earlier report would survive that.
void Buffers::clear_cache(const Cache& cache, int slot) const {
  check(cudaMemset2DAsync(cache.memory.get() + slot * cache.slot_bytes, cache.tensor_bytes, 0,
                          cache.slot_bytes, cache_tensors(), stream_),
        "clear the key/value cache");
}

}  // namespace ratchet::gpu
