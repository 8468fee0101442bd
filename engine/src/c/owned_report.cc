#include "c/owned_report.h"

#include <algorithm>
#include <utility>

namespace ratchet::c {
namespace {

ratchet_text to_c(const std::string& text) { return text_of(text); }

ratchet_text to_c(const std::optional<std::string>& text) {
  return text ? text_of(*text) : ratchet_text{};
}

ratchet_box to_c(const Box& box) { return {box.left, box.top, box.right, box.bottom}; }

ratchet_bounds to_c(const std::optional<GridBounds>& grid) {
  return grid ? ratchet_bounds{grid->left, grid->top, grid->right, grid->bottom} : ratchet_bounds{};
}

ratchet_warning to_c(const Warning& warning) {
  return {warning.code.c_str(), warning.message.c_str()};
}

ratchet_sentence to_c(const Sentence& sentence) {
  return {.text = text_of(sentence.text),
          .confidence = sentence.confidence,
          .image = sentence.image,
          .box = to_c(sentence.box),
          .first_token = sentence.tokens.begin,
          .token_count = sentence.tokens.end - sentence.tokens.begin};
}

ratchet_tag to_c(const Tag& tag) {
  return {text_of(tag.name), tag.probability, tag.reported ? 1 : 0};
}

ratchet_regions to_c(const std::optional<Regions>& found) {
  ratchet_regions regions{};
  if (!found) return regions;
  regions.lungs = to_c(found->lungs.value_or(Box{}));
  regions.crop = to_c(found->crop);
  for (size_t i = 0; i < std::min<size_t>(found->patches.size(), RATCHET_PATCHES); ++i) {
    regions.patches[i] = to_c(found->patches[i]);
    regions.patch_map[i] = found->patch_map[i];
  }
  return regions;
}

ratchet_observation to_c(const Observation* seen) {
  return {.name = seen->name.c_str(),
          .probability = seen->probability,
          .state = static_cast<int32_t>(seen->state),
          .image = seen->image,
          .box = to_c(seen->box),
          .rows = static_cast<size_t>(seen->map.rows),
          .columns = static_cast<size_t>(seen->map.columns),
          .map = seen->map.shares.data(),
          .grid = to_c(std::optional(seen->map.grid))};
}

template <typename From, typename To>
const To* fill(std::vector<To>& to, const std::vector<From>& from) {
  to.resize(from.size());
  std::ranges::transform(from, to.begin(), [](const From& value) { return to_c(value); });
  return to.data();
}

}  // namespace

OwnedReport::OwnedReport(Report report, const Config& config, double read_milliseconds)
    : ratchet_report{}, report_(std::move(report)) {
  const Assessment& assessment = report_.assessment;
  fill(observations_, assessment.all_observations());
  warning_sentences_.resize(report_.warnings.size());
  std::ranges::transform(report_.warnings, warning_sentences_.begin(),
                         [](const Warning& warning) { return warning.sentence.value_or(-1); });
  static_cast<ratchet_report&>(*this) = {
      .struct_size = sizeof(ratchet_report),
      .text = text_of(report_.text),
      .findings = to_c(report_.findings),
      .impression = to_c(report_.impression),
      .stop_reason = report_.stop_reason == StopReason::kEnd ? "end" : "limit",
      .sentence_count = report_.sentences.size(),
      .sentences = fill(sentences_, report_.sentences),
      .warning_count = report_.warnings.size(),
      .warnings = fill(warnings_, report_.warnings),
      .token_count = report_.tokens.size(),
      .token_ids = report_.token_ids.data(),
      .tokens = fill(tokens_, report_.tokens),
      .logprobs = report_.logprobs.data(),
      .token_images = report_.token_images.data(),
      .token_boxes = fill(token_boxes_, report_.token_boxes),
      .heads = static_cast<size_t>(config.decoder.heads),
      .images = static_cast<size_t>(report_.images),
      .rows = static_cast<size_t>(config.grid().rows),
      .columns = static_cast<size_t>(config.grid().columns),
      .attention = report_.attention.data(),
      .head_attention = report_.head_attention.data(),
      .grids = fill(grids_, report_.grids),
      .read_ms = read_milliseconds,
      .preprocess_ms = report_.timings.preprocess,
      .encode_ms = report_.timings.encode,
      .decode_ms = report_.timings.decode,
      .abnormality = assessment.abnormality ? &*assessment.abnormality : nullptr,
      .tag_count = assessment.tags.size(),
      .tags = assessment.abnormality ? fill(tags_, assessment.tags) : nullptr,
      .regions = assessment.abnormality ? fill(regions_, assessment.regions) : nullptr,
      .observation_count = observations_.size(),
      .observations = observations_.data(),
      .warning_sentences = warning_sentences_.data()};
}

}  // namespace ratchet::c
