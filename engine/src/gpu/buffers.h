#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/range.h"
#include "gpu/advance.h"
#include "gpu/cuda.h"
#include "gpu/networks.h"
#include "model/config.h"

namespace ratchet::gpu {

// One session's device memory. Slots are the outermost axis of each tensor, so the step networks of
// all batch sizes share it: a smaller one sees the first slots.
class Buffers {
 public:
  // The keys and values of several attentions, all over sequences of one length.
  struct Cache {
    std::vector<std::string> attentions;  // as their bindings' names begin
    int length = 0;
    size_t slot_bytes = 0;
    size_t tensor_bytes = 0;  // all slots, padded to keep the next tensor aligned
    DeviceArray<std::byte> memory;

    // An attention's keys, then its values, then the next attention's.
    std::byte* tensor(int index) const { return memory.get() + index * tensor_bytes; }
    int tensors() const { return 2 * static_cast<int>(attentions.size()); }
  };

  Buffers(const Config& config, Precision precision, cudaStream_t stream);

  std::vector<Binding> bindings(Network network) const;
  std::vector<Binding> step_bindings(int batch) const;
  Advance advance_job() const;

  // Moves one of the views that `network` left in encoded() into `slot`, which view 0 empties
  // first.
  void store_view(int slot, int view, Network network, int index = 0) const;
  void store_tags(int slot) const;

  // As Session::copy_slot.
  void copy_slot(int from, int to, Range positions) const;

  // Each Network reads input(), and writes either features() or encoded().
  float* input() const { return input_.get(); }
  size_t input_size() const;
  const Mirrored<float>& features() const { return features_; }
  std::byte* encoded() const { return encoded_.get(); }

  const Mirrored<Control>& control() const { return control_; }
  const Mirrored<int32_t>& history() const { return history_; }
  const Mirrored<Pick>& picks() const { return picks_; }
  const Mirrored<float>& attention_record() const { return attention_record_; }
  const int32_t* present() const { return present_.get(); }
  // What grows by a row with each token: each layer's self-attention, and then each impression
  // layer's self-attention and its attention to the findings.
  const Cache& text_cache() const { return text_; }
  const Cache& image_cache() const { return image_; }
  const Cache& tag_cache() const { return tags_; }
  float* logits() const { return logits_.get(); }
  float* attention() const { return attention_.get(); }
  cudaStream_t stream() const { return stream_; }

 private:
  void copy_cache(const Cache& cache, int from, int to) const;
  void clear_cache(const Cache& cache, int slot) const;
  Cache new_cache(std::vector<std::string> attentions, int length) const;
  size_t row_bytes() const;
  size_t view_bytes() const { return config_.cells() * row_bytes(); }
  const char* cache_type() const { return half_ ? "float16" : "float32"; }

  const Config& config_;
  bool half_;
  cudaStream_t stream_;

  DeviceArray<float> input_;
  Mirrored<float> features_;
  Mirrored<Control> control_;
  Mirrored<int32_t> history_;
  Mirrored<Pick> picks_;
  Mirrored<float> attention_record_;
  DeviceArray<int32_t> present_;  // [slots, views]: 0 where a study lacks one. Unused for one view.
  Cache text_;
  Cache image_;
  Cache tags_;  // empty without a hierarchy
  DeviceArray<std::byte> encoded_;
  DeviceArray<std::byte> new_rows_;
  DeviceArray<float> logits_;
  DeviceArray<float> attention_;
};

}  // namespace ratchet::gpu
