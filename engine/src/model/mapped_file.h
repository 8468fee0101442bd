#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace ratchet {

// A regular file, mapped read-only. Throws ModelError where it cannot be.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(address_), size_}; }

  // Takes pages that have been read out of the process's resident memory. They stay readable.
  void release_pages() const;

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ratchet
