#include "base/crc32c.h"

#include <array>
#include <cstring>

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace ratchet {
namespace {

constexpr size_t kWord = sizeof(uint64_t);

// kTables[n][b] is the remainder of byte b followed by n zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, kWord> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1) ^ ((remainder & 1U) * 0x82f63b78U);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}();

uint64_t load_word(const std::byte* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, kWord);
  return word;
}

uint32_t add_words_by_table(uint32_t state, std::span<const std::byte> words) {
  for (size_t at = 0; at < words.size(); at += kWord) {
    const uint64_t word = load_word(&words[at]) ^ state;
    state = 0;
    for (size_t i = 0; i < kWord; ++i) state ^= kTables[kWord - 1 - i][(word >> (8 * i)) & 0xffU];
  }
  return state;
}

#ifdef __x86_64__
[[gnu::target("sse4.2")]] uint32_t add_words_by_instruction(uint64_t state,
                                                            std::span<const std::byte> words) {
  for (size_t at = 0; at < words.size(); at += kWord) {
    state = _mm_crc32_u64(state, load_word(&words[at]));
  }
  return static_cast<uint32_t>(state);
}
#endif

uint32_t add_words(uint32_t state, std::span<const std::byte> words) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) return add_words_by_instruction(state, words);
#endif
  return add_words_by_table(state, words);
}

}  // namespace

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t previous) {
  const size_t in_words = bytes.size() / kWord * kWord;
  uint32_t state = add_words(~previous, bytes.first(in_words));
  for (const std::byte byte : bytes.subspan(in_words)) {
    state = (state >> 8) ^ kTables[0][(state ^ static_cast<uint32_t>(byte)) & 0xffU];
  }
  return ~state;
}

}  // namespace ratchet
