#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace ratchet {

inline constexpr int kFormatVersion = 2;

enum class DataType : uint8_t { kFloat32, kFloat16, kInt8 };

struct Tensor {
  DataType type;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  // aligned to the type
};

// The safetensors layer of a model file. Construction checks the format version, the layout, the
// checksum and that every value is finite.
class Container {
 public:
  // `file` must outlive it.
  explicit Container(std::span<const std::byte> file);

  const std::map<std::string, std::string>& all_metadata() const { return metadata_; }
  const std::string& metadata(const std::string& key) const;
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }

 private:
  std::map<std::string, std::string> metadata_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace ratchet
