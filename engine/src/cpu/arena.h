#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ratchet::cpu {

// Zeroed, cache-line-aligned memory that is freed all at once. A page costs nothing until it is
// touched, so a cache can be sized for the longest report.
class Arena {
 public:
  // Huge pages suit what is read whole, again and again. They would waste a sparsely used cache.
  enum class Pages : uint8_t { kSmall, kHuge };

  explicit Arena(Pages pages) : pages_(pages) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <typename T>
  T* allocate(size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

  const float* copy(std::span<const float> values) {
    auto* result = allocate<float>(values.size());
    std::ranges::copy(values, result);
    return result;
  }

 private:
  void* allocate_bytes(size_t size);

  Pages pages_;
  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_;
};

}  // namespace ratchet::cpu
