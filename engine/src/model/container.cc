#include "model/container.h"

#include <bit>
#include <charconv>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/crc32c.h"
#include "base/error.h"
#include "model/json_view.h"

namespace ratchet {
namespace {

static_assert(std::endian::native == std::endian::little, "model files are little-endian");

using Bytes = std::span<const std::byte>;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // safetensors' own limit
constexpr int64_t kMaxTensorBytes = int64_t{1} << 40;
constexpr std::string_view kCopyAgain = " Copy or convert it again.";

[[noreturn]] void fail_as_foreign() {
  fail<ModelError>("is not a .ratchet model file. If it is a checkpoint, make one from it with ",
                   "`ratchet-trt convert`.");
}

[[noreturn]] void fail_as_cut_off(size_t size, uint64_t needed) {
  fail<ModelError>("is cut off: it has ", size, " bytes, but needs at least ", needed, ".",
                   kCopyAgain);
}

std::string_view header_text(Bytes file) {
  if (file.size() <= kLengthBytes) fail_as_cut_off(file.size(), kLengthBytes + 1);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > kMaxHeaderBytes || file[kLengthBytes] != std::byte{'{'}) fail_as_foreign();
  if (kLengthBytes + length > file.size()) fail_as_cut_off(file.size(), kLengthBytes + length);
  return {reinterpret_cast<const char*>(&file[kLengthBytes]), length};
}

void check_version(const JsonView& field) {
  const std::string& text = field.text();
  int version = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), version);
  if (error != std::errc{} || *end != '\0' || version < 1) field.reject("a version number");
  if (version > kFormatVersion) {
    fail<ModelError>("has format version ", version, ", but this release reads up to version ",
                     kFormatVersion, ". Upgrade ratchet_trt to a newer release.");
  }
}

// The checksum covers the whole file, with its own digits read as zeros.
void verify_checksum(Bytes file, std::string_view header) {
  constexpr std::string_view kMarker = R"("checksum":"crc32c:)";
  constexpr std::string_view kZeros = "00000000";
  const size_t marker = header.find(kMarker);
  if (marker == std::string_view::npos || marker + kMarker.size() + kZeros.size() > header.size()) {
    fail<ModelError>("is damaged or altered: its checksum is missing.", kCopyAgain);
  }
  const size_t digits = marker + kMarker.size();
  uint32_t crc = crc32c(file.first(kLengthBytes + digits));
  crc = crc32c(std::as_bytes(std::span(kZeros)), crc);
  crc = crc32c(file.subspan(kLengthBytes + digits + kZeros.size()), crc);

  std::string actual(kZeros);
  for (auto digit = actual.rbegin(); digit != actual.rend(); ++digit, crc >>= 4) {
    *digit = "0123456789abcdef"[crc & 15U];
  }
  if (header.substr(digits, kZeros.size()) != actual) {
    fail<ModelError>("is damaged or altered: its contents do not match its checksum.", kCopyAgain);
  }
}

Tensor read_tensor(const JsonView& entry, Bytes file, size_t data_start) {
  const auto [type, type_size] =
      entry["dtype"].choice<std::pair<DataType, int64_t>>({{"F32", {DataType::kFloat32, 4}},
                                                           {"F16", {DataType::kFloat16, 2}},
                                                           {"I8", {DataType::kInt8, 1}}});
  std::vector<int64_t> shape;
  int64_t size = type_size;
  for (const JsonView& extent : entry["shape"].elements()) {
    shape.push_back(extent.integer(1, kMaxTensorBytes / size));
    size *= shape.back();
  }

  const std::vector<JsonView> offsets = entry["data_offsets"].elements();
  if (offsets.size() != 2) entry["data_offsets"].reject("a start and an end");
  const int64_t offset = offsets[0].integer(0, kMaxTensorBytes);
  const size_t end = data_start + offsets[1].integer(offset + size, offset + size);
  const size_t start = end - size;
  if (end > file.size()) fail_as_cut_off(file.size(), end);
  return {type, std::move(shape), file.subspan(start, size)};
}

template <typename Word>
bool all_finite(Bytes bytes, Word exponent_mask) {
  const auto* words = reinterpret_cast<const Word*>(bytes.data());
  Word non_finite = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Word); ++i) {
    non_finite |= static_cast<Word>((words[i] & exponent_mask) == exponent_mask);
  }
  return non_finite == 0;
}

void check_values(const std::string& name, const Tensor& tensor) {
  if (tensor.type == DataType::kInt8) return;
  const bool single = tensor.type == DataType::kFloat32;
  if (reinterpret_cast<uintptr_t>(tensor.bytes.data()) % (single ? 4 : 2) != 0) {
    fail<ModelError>("tensor '", name, "' is not aligned to its type.", kCopyAgain);
  }
  if (!(single ? all_finite<uint32_t>(tensor.bytes, 0x7f800000U)
               : all_finite<uint16_t>(tensor.bytes, 0x7c00U))) {
    fail<ModelError>("tensor '", name, "' holds NaN or infinity. Use another checkpoint.");
  }
}

}  // namespace

Container::Container(Bytes file) {
  const std::string_view text = header_text(file);
  const nlohmann::json json = parse_json(text, "header");
  const JsonView header(json, "header");

  if (!header.has("__metadata__") || !header["__metadata__"].has("format_version")) {
    fail_as_foreign();
  }
  const JsonView metadata = header["__metadata__"];
  // Before all else, because a later version may change any of the rest.
  check_version(metadata["format_version"]);
  for (const std::string& key : metadata.keys()) metadata_[key] = metadata[key].text();

  size_t total_bytes = kLengthBytes + text.size();
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    tensors_.emplace(name, read_tensor(header[name], file, kLengthBytes + text.size()));
    total_bytes += tensors_.at(name).bytes.size();
  }
  verify_checksum(file, text);
  // Or a small file could hold any amount of weights.
  if (total_bytes > file.size()) fail<ModelError>("its tensors overlap.", kCopyAgain);
  for (const auto& [name, tensor] : tensors_) check_values(name, tensor);
}

const std::string& Container::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) fail<ModelError>("its metadata has no '", key, "'.", kCopyAgain);
  return found->second;
}

}  // namespace ratchet
