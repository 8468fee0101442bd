#include "model/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace ratchet {
namespace {

[[noreturn]] void fail_with_errno() {
  fail<ModelError>("cannot be read: ", std::generic_category().message(errno), ".");
}

struct Descriptor {
  // O_NONBLOCK keeps a named pipe from blocking before it can be refused.
  explicit Descriptor(const char* path) : number(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (number < 0) fail_with_errno();
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number); }

  int number;
};

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const Descriptor file(path.c_str());
  struct stat status{};
  if (fstat(file.number, &status) != 0) fail_with_errno();
  if (!S_ISREG(status.st_mode)) {
    fail<ModelError>("is not a file. Make a model file with `ratchet-trt convert`.");
  }
  if (status.st_size == 0) fail<ModelError>("is empty. Copy or convert the model again.");
  size_ = static_cast<size_t>(status.st_size);
  address_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address_ == MAP_FAILED) fail_with_errno();
}

MappedFile::~MappedFile() { munmap(address_, size_); }

void MappedFile::release_pages() const { madvise(address_, size_, MADV_DONTNEED); }

}  // namespace ratchet
