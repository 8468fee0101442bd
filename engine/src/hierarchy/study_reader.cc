#include "hierarchy/study_reader.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace ratchet::hierarchy {

StudyReader::StudyReader(const Config& config, const HierarchyConfig& hierarchy,
                         const HierarchyWeights& weights, const cpu::Kernels& kernels,
                         Precision precision)
    : config_(config),
      hierarchy_(hierarchy),
      materials_{kernels, at_least_fp16(precision), arena_},
      lungs_(materials_, hierarchy.lungs, weights),
      abnormality_(materials_, weights),
      tagger_attention_(materials_, weights.tagger.attention, hierarchy.tagger.heads),
      tagger_output_(materials_, {weights.tagger.output}),
      thresholds_(weights.tagger.thresholds.begin(), weights.tagger.thresholds.end()),
      projection_(materials_, {weights.data_encoder.projection}),
      among_cells_(materials_, weights.data_encoder.cells, config.decoder),
      among_views_(materials_, weights.data_encoder.views, config.decoder),
      cell_ffn_(materials_, weights.data_encoder.ffn, config.decoder),
      tag_embedding_(Rows::rounded(weights.tag_encoder.embedding, materials_.precision)),
      among_tags_(materials_, weights.tag_encoder.attention, config.decoder),
      tag_ffn_(materials_, weights.tag_encoder.ffn, config.decoder) {}

Assessment StudyReader::read(Session& session, std::span<const ViewInput> views) const {
  Assessment assessment;
  std::vector<Rows> features;
  for (const ViewInput& view : views) {
    features.push_back(as_rows(session.features(view.pixels), config_.encoder.output().channels));
    require_finite(features.back().values(), "CRFENet");
    const auto patches = cut_patches(view.pixels, hierarchy_, config_.preprocessing.columns);
    const auto [probability, map] = abnormality_.judge(
        as_rows(session.embed_patches(patches), hierarchy_.patches.output().channels));
    assessment.abnormality += probability;
    assessment.patch_maps.push_back(map);
  }
  assessment.abnormality /= static_cast<float>(views.size());
  if (assessment.abnormality >= hierarchy_.abnormality_threshold) {
    assessment.tags = rank_tags(features);
  }

  const int slot = views.front().slot;
  const std::vector<Rows> memories = encode_views(features);
  for (int view = 0; view < std::ssize(memories); ++view) {
    session.store_view(slot, view, memories[view].values());
  }
  session.store_tags(slot, encode_tags(assessment.tags).values());
  return assessment;
}

std::vector<RankedTag> StudyReader::rank_tags(std::span<const Rows> features) const {
  const Rows mixed = tagger_attention_(means_of(features));
  const Rows scores = tagger_output_(means_of({&mixed, 1}));
  const std::span<const float> logits = scores.values();
  require_finite(logits, "TCNet");

  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, {}, [&](int id) { return std::pair(-logits[id], id); });
  std::vector<RankedTag> tags;
  for (const int id : std::span(ids).first(hierarchy_.tagger.top)) {
    tags.push_back({id, sigmoid(logits[id]), logits[id] > thresholds_[id]});
  }
  return tags;
}

std::vector<Rows> StudyReader::encode_views(std::span<const Rows> features) const {
  std::vector<Rows> views;
  for (const Rows& cells : features) views.push_back(among_cells_(tanh_of(projection_(cells))));
  const Rows contexts = among_views_(means_of(views));
  for (int view = 0; view < contexts.rows(); ++view) {
    Rows& cells = views[view];
    for (int cell = 0; cell < cells.rows(); ++cell) {
      float* row = cells.row(cell);
      std::transform(row, row + cells.columns(), contexts.row(view), row, std::plus());
    }
    cells = cell_ffn_(cells);
  }
  return views;
}

Rows StudyReader::encode_tags(std::span<const RankedTag> tags) const {
  const int normal = tag_embedding_.rows() - 1;
  Rows embedded(hierarchy_.tagger.top, tag_embedding_.columns());
  for (int rank = 0; rank < embedded.rows(); ++rank) {
    const int id = !tags.empty() && tags[rank].reported ? tags[rank].id : normal;
    std::copy_n(tag_embedding_.row(id), embedded.columns(), embedded.row(rank));
  }
  return tag_ffn_(among_tags_(embedded));
}

}  // namespace ratchet::hierarchy
