// Gives the C API any views and options, for the models that seeds.py wrote to seeds/.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <vector>

#include "run_study.h"

namespace {

ratchet_model* load(const std::string& name) {
  ratchet_load_options options{};
  options.struct_size = sizeof options;
  options.threads = 1;
  const std::string path = "seeds/" + name + ".ratchet";
  ratchet_model* model = nullptr;
  require(ratchet_model_load(path.c_str(), &options, &model) == RATCHET_OK, "no model");
  return model;
}

// Mostly a plausible value, since most of the others are refused at once.
template <typename T>
T usually(FuzzedDataProvider& input, T plausible) {
  return input.ConsumeIntegral<uint8_t>() < 240 ? plausible : input.ConsumeIntegral<T>();
}

int32_t usually_up_to(FuzzedDataProvider& input, int32_t least, int32_t most) {
  return usually(input, input.ConsumeIntegralInRange(least, most));
}

// The buffer is exactly as long as it claims, so that reading past it is seen.
struct FuzzedView {
  std::vector<uint8_t> buffer;
  std::array<std::string, 3> tags;

  ratchet_image read(FuzzedDataProvider& input) {
    ratchet_image image{};
    image.struct_size = sizeof image;
    image.type = usually_up_to(input, RATCHET_UINT8, RATCHET_FLOAT32);
    image.rows = usually_up_to(input, 1, 255);
    image.columns = usually_up_to(input, 1, 255);
    const size_t row_bytes = static_cast<size_t>(image.columns) << ((image.type - 1U) % 4);
    image.row_stride = usually(input, row_bytes + input.ConsumeIntegralInRange(0, 3));
    const size_t fitting = (image.rows - size_t{1}) * image.row_stride + row_bytes;
    image.byte_count = std::min<size_t>(usually(input, fitting), 1 << 18);

    for (std::string& tag : tags) tag = input.ConsumeRandomLengthString(24);
    image.modality = tags[0].c_str();
    image.body_part = tags[1].c_str();
    image.view_position = tags[2].c_str();

    const size_t misalignment = input.ConsumeIntegralInRange(0, 3);
    const std::string pattern = input.ConsumeRandomLengthString() + '\0';
    buffer.resize(misalignment + image.byte_count);
    for (size_t at = misalignment; at < buffer.size(); at += pattern.size()) {
      pattern.copy(reinterpret_cast<char*>(&buffer[at]), buffer.size() - at);
    }
    image.pixels = buffer.data() + misalignment;
    return image;
  }
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::array models = {load("bilinear"), load("nearest"), load("area")};
  FuzzedDataProvider input(data, size);
  const ratchet_model* model = input.PickValueInArray(models);
  std::vector<FuzzedView> owners(input.ConsumeIntegralInRange(1, 3));
  std::vector<ratchet_image> views(owners.size());
  std::ranges::transform(owners, views.begin(), [&](FuzzedView& view) { return view.read(input); });

  const auto seed = input.ConsumeIntegral<uint64_t>();
  const std::array prefix = {usually_up_to(input, 0, 8), usually_up_to(input, 0, 8)};
  ratchet_generate_options options{};
  options.struct_size = sizeof options;
  options.max_tokens = usually_up_to(input, 2, 6);
  options.min_tokens = usually_up_to(input, 0, 2);
  options.prefix = prefix.data();
  options.prefix_length = input.ConsumeIntegralInRange<size_t>(0, prefix.size());
  options.only_prefix = usually(input, 0);
  options.beam_size = usually_up_to(input, 0, 16);
  if (input.ConsumeBool()) {
    options.temperature = std::bit_cast<float>(usually(input, std::bit_cast<uint32_t>(1.0F)));
    options.top_k = usually_up_to(input, 0, 9);
    options.top_p = input.ConsumeProbability<float>();
    options.seed = &seed;
  }
  run_study(model, views, options);
  return 0;
}
