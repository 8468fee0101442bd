#include "text/vocabulary.h"

#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace ratchet {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// GPT-2 spells a visible Latin-1 byte as itself, and the other 68 as U+0100 onward.
constexpr auto kByteOfCodePoint = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  int next_stand_in = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (33 <= byte && byte <= 126) || (161 <= byte && byte != 173);
    bytes[visible ? byte : next_stand_in++] = byte;
  }
  return bytes;
}();

// A spelling outside that alphabet belongs to an added token, and stands for itself.
std::string bytes_of(const std::string& spelling) {
  std::string bytes;
  for (size_t i = 0; i < spelling.size(); ++i) {
    uint32_t code_point = static_cast<uint8_t>(spelling[i]);
    if (code_point >= 0xE0) return spelling;
    if (code_point >= 0xC0) {
      code_point = ((code_point & 0x1FU) << 6) | (static_cast<uint8_t>(spelling[++i]) & 0x3FU);
    }
    if (code_point >= kByteOfCodePoint.size() || kByteOfCodePoint[code_point] < 0) return spelling;
    bytes += static_cast<char>(kByteOfCodePoint[code_point]);
  }
  return bytes;
}

// Replaces each maximal invalid subsequence, as the Unicode standard recommends.
class Utf8Repairer {
 public:
  void push(char character, std::string& out) {
    const auto byte = static_cast<uint8_t>(character);
    if (!pending_.empty() && !continues(byte)) flush(out);
    if (pending_.empty() && length_from(byte) == 0) {
      out += kReplacement;
      return;
    }
    pending_ += character;
    if (pending_.size() == length_from(lead())) {
      out += pending_;
      pending_.clear();
    }
  }

  void flush(std::string& out) {
    if (!pending_.empty()) out += kReplacement;
    pending_.clear();
  }

 private:
  static size_t length_from(uint8_t lead) {
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    if (lead < 0xE0) return 2;
    return lead < 0xF0 ? 3 : 4;
  }

  uint8_t lead() const { return static_cast<uint8_t>(pending_[0]); }

  bool continues(uint8_t byte) const {
    if (byte < 0x80 || byte > 0xBF) return false;
    if (pending_.size() > 1) return true;
    if (lead() == 0xE0) return byte >= 0xA0;  // else overlong
    if (lead() == 0xED) return byte <= 0x9F;  // else a surrogate
    if (lead() == 0xF0) return byte >= 0x90;  // else overlong
    return lead() != 0xF4 || byte <= 0x8F;    // else above U+10FFFF
  }

  std::string pending_;
};

}  // namespace

Vocabulary::Vocabulary(std::span<const std::string> spellings, bool spaces_between)
    : spaces_between_(spaces_between) {
  bytes_.reserve(spellings.size());
  for (const std::string& spelling : spellings) bytes_.push_back(bytes_of(spelling));
}

std::vector<std::string> Vocabulary::decode(std::span<const int> tokens, bool more_follow) const {
  check_ids(tokens);
  std::vector<std::string> pieces(tokens.size());
  Utf8Repairer repairer;
  bool owes_space = false;  // a word's last space goes to the next token, which may never come
  for (size_t i = 0; i < tokens.size(); ++i) {
    std::string_view bytes = bytes_[tokens[i]];
    if (spaces_between_) {
      if (i == 0 && bytes.starts_with(' ')) bytes.remove_prefix(1);
      if (owes_space) repairer.push(' ', pieces[i]);
      owes_space = bytes.ends_with(' ');
      if (owes_space) bytes.remove_suffix(1);
    }
    for (const char byte : bytes) repairer.push(byte, pieces[i]);
  }
  if (!more_follow && !pieces.empty()) repairer.flush(pieces.back());
  return pieces;
}

void Vocabulary::check_ids(std::span<const int> tokens) const {
  for (const int token : tokens) {
    if (static_cast<size_t>(token) >= bytes_.size()) {
      fail<std::invalid_argument>("token ids go from 0 to ", bytes_.size() - 1, ", but got ", token,
                                  ".");
    }
  }
}

}  // namespace ratchet
