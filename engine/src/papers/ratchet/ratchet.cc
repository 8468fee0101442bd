#include "papers/ratchet/ratchet.h"

#include <utility>

#include "model/config_reader.h"

namespace ratchet {
namespace {

constexpr int kEncoder = 0;
constexpr int kViews = 0;

class RatchetReader final : public StudyReader {
 public:
  explicit RatchetReader(const Preprocessing& recipe) : recipe_(recipe) {}

  ChosenView frame(const Image& image) const override {
    return {preprocess(image, recipe_), std::nullopt, std::nullopt};
  }

  std::vector<Assessment> read(Session& session, std::span<const PreparedStudy> studies,
                               const GenerateOptions& /*options*/) const override {
    std::vector<MemoryPart> parts;
    for (int slot = 0; slot < std::ssize(studies); ++slot) {
      for (int view = 0; view < std::ssize(studies[slot].views); ++view) {
        parts.push_back({slot, view, studies[slot].views[view].input.pixels});
      }
    }
    session.store(kViews, parts);
    return std::vector<Assessment>(studies.size());
  }

 private:
  Preprocessing recipe_;
};

}  // namespace

Lowered lower_ratchet(const JsonView& json, const JsonView& preprocessing, Binder& /*tensors*/) {
  const int size = read_int(preprocessing["size"], 1, kMaxImageSide);
  const auto resize = preprocessing["resize"].choice<Resize>(
      {{"bilinear", Resize::kBilinear}, {"nearest", Resize::kNearest}, {"area", Resize::kArea}});
  Config config = read_encoder(json, {size, size, resize}, "encoder");
  read_decoder(json, config);

  DecoderConfig& decoder = config.decoder;
  if (config.grid().channels != decoder.width) {
    json["encoder"]["steps"].reject(
        concat("steps that end in the decoder's ", decoder.width, " channels"));
  }
  decoder.foldable = true;
  decoder.memories = {{"cross", Origin::kNetwork, kEncoder, config.views, config.grid().pixels()}};
  const int layers = read_int(json["decoder"]["layers"], 1, kMaxLayers);
  add_stack(decoder, "report", {"decoder", layers, {{"cross", kViews}}});
  return {std::move(config), [](const Config& lowered, const Weights&, Precision) {
            return std::make_unique<RatchetReader>(lowered.preprocessing);
          }};
}

}  // namespace ratchet
