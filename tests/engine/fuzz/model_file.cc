// Loads its input as a model file, and writes a few tokens with any that is accepted.
//
// An input with a line break is instead: 8 bytes of settings, a header, the break, and the tensors.
// It gets a true length and checksum, without which few changes would reach the validator.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "base/crc32c.h"
#include "run_study.h"

namespace {

constexpr size_t kSettings = 8;

std::string sealed(std::string input) {
  const size_t header_end = input.find('\n', kSettings);
  if (header_end == std::string::npos) return input;
  const size_t padding = -header_end % 8;
  input.replace(header_end, 1, padding, ' ');
  const uint64_t length = header_end + padding - kSettings;
  std::memcpy(input.data(), &length, sizeof length);

  constexpr std::string_view kBlank = "crc32c:00000000";
  if (const size_t at = input.find(kBlank); at != std::string::npos) {
    std::array<char, 9> digits{};
    std::snprintf(digits.data(), digits.size(), "%08x",
                  ratchet::crc32c(std::as_bytes(std::span(input))));
    input.replace(at + kBlank.size() - 8, 8, digits.data());
  }
  return input;
}

std::string in_a_file(const std::string& contents) {
  static const int file = memfd_create("model", 0);
  require(ftruncate(file, 0) == 0 &&
              pwrite(file, contents.data(), contents.size(), 0) == std::ssize(contents),
          "cannot write the file");
  return "/proc/self/fd/" + std::to_string(file);
}

void run(const ratchet_model* model, const uint8_t* settings) {
  std::array<uint8_t, 35> pixels{};
  std::iota(pixels.begin(), pixels.end(), settings[2]);
  ratchet_image image{};
  image.struct_size = sizeof image;
  image.pixels = pixels.data();
  image.byte_count = pixels.size();
  image.rows = 7;
  image.columns = 5;
  image.type = RATCHET_UINT8;

  const uint64_t seed = 0;
  ratchet_generate_options options{};
  options.struct_size = sizeof options;
  options.max_tokens = 1 + settings[3] % 4;
  options.min_tokens = 1;
  options.beam_size = settings[4] % 4;
  options.temperature = static_cast<float>(settings[5] % 2);
  options.seed = &seed;
  run_study(model, std::vector(1 + settings[6] % 2, image), options);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < kSettings) return -1;
  const std::string path = in_a_file(sealed({data, data + size}));
  ratchet_load_options options{};
  options.struct_size = sizeof options;
  options.precision = std::array{"auto", "fp32", "fp16", "int8"}[data[0] % 4];
  options.no_folding = data[1] % 2;
  options.threads = 1;
  ratchet_model* model = nullptr;
  if (succeeded(ratchet_model_load(path.c_str(), &options, &model))) run(model, data);
  ratchet_model_free(model);
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// Changing bytes mostly breaks the JSON, so half of all changes replace one number in the header.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  constexpr const char* kDigits = "0123456789";
  std::mt19937_64 random(seed);
  std::string input(data, data + size);
  const size_t header_end = input.find('\n', kSettings);
  const size_t begin = input.find_first_of(kDigits, random() % (std::min(header_end, size) + 1));
  if (random() % 2 == 0 || begin >= header_end) return LLVMFuzzerMutate(data, size, most);
  const uint64_t near_a_limit = (uint64_t{1} << random() % 64) + random() % 3 - 1;
  input.replace(begin, input.find_first_not_of(kDigits, begin) - begin,
                std::to_string(random() % 2 == 0 ? random() % 10 : near_a_limit));
  return input.copy(reinterpret_cast<char*>(data), most);
}
// NOLINTEND(readability-identifier-naming)
