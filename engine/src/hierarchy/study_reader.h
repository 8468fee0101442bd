#pragma once

#include <span>
#include <vector>

#include "hierarchy/abnormality.h"
#include "hierarchy/lung_finder.h"
#include "model/model_file.h"
#include "runtime/backend.h"

namespace ratchet::hierarchy {

// Takes a study from its images to the decoder's memories. The back end runs the two large image
// networks, and this runs what lies round them. Immutable, and so safe to share between threads.
class StudyReader {
 public:
  // Both configs are the file's, and must outlive it.
  StudyReader(const Config& config, const HierarchyConfig& hierarchy,
              const HierarchyWeights& weights, const cpu::Kernels& kernels, Precision precision);

  const LungFinder& lungs() const { return lungs_; }

  // As Session::encode, for the views of one study.
  Assessment read(Session& session, std::span<const ViewInput> views) const;

 private:
  std::vector<RankedTag> rank_tags(std::span<const Rows> features) const;
  std::vector<Rows> encode_views(std::span<const Rows> features) const;
  Rows encode_tags(std::span<const RankedTag> tags) const;

  const Config& config_;
  const HierarchyConfig& hierarchy_;
  cpu::Arena arena_{cpu::Arena::Pages::kHuge};
  Materials materials_;
  LungFinder lungs_;
  AbnormalityHead abnormality_;

  // TCNet
  SelfAttention tagger_attention_;
  Dense tagger_output_;
  std::vector<float> thresholds_;

  // The data encoder
  Dense projection_;
  AttentionSublayer among_cells_;
  AttentionSublayer among_views_;
  FeedForward cell_ffn_;

  // The tag encoder
  Rows tag_embedding_;
  AttentionSublayer among_tags_;
  FeedForward tag_ffn_;
};

}  // namespace ratchet::hierarchy
