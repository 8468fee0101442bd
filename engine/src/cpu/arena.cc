#include "cpu/arena.h"

#include <sys/mman.h>

#include "base/error.h"
#include "cpu/cache_line.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>  // its macros do nothing in an ordinary build
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace ratchet::cpu {
namespace {

constexpr size_t kMinMapping = size_t{32} << 20;

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) {
    ASAN_UNPOISON_MEMORY_REGION(mapping.data(), mapping.size());
    munmap(mapping.data(), mapping.size());
  }
}

void* Arena::allocate_bytes(size_t size) {
  // The gap staggers power-of-two arrays over cache sets, and lets a sanitizer see an overrun.
  const size_t padded = (size / kCacheLine + 2) * kCacheLine;
  if (padded > unused_.size()) {
    const size_t length = std::max(padded, kMinMapping);
    void* address =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {
      fail<BackendError>("out of memory: ", length >> 20, " MB more could not be had. ",
                         "Use a narrower precision, a smaller batch or a smaller model.");
    }
#ifdef MADV_HUGEPAGE
    madvise(address, length, pages_ == Pages::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
    ASAN_POISON_MEMORY_REGION(address, length);
    unused_ = mappings_.emplace_back(static_cast<std::byte*>(address), length);
  }
  void* result = unused_.data();
  ASAN_UNPOISON_MEMORY_REGION(result, size);
  unused_ = unused_.subspan(padded);
  return result;
}

}  // namespace ratchet::cpu
