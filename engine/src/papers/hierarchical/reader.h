#pragma once

#include <span>
#include <vector>

#include "papers/hierarchical/abnormality.h"
#include "papers/hierarchical/lung_finder.h"
#include "study/reader.h"

namespace ratchet::hierarchical {

// The back end runs the two large image networks, and this runs what lies round them.
class Reader final : public StudyReader {
 public:
  // `config` must outlive it.
  Reader(const Config& config, const Weights& weights, const Parts& parts, Precision precision);

  ChosenView frame(const Image& image) const override;
  std::vector<Assessment> read(Session& session, std::span<const PreparedStudy> studies,
                               const GenerateOptions& options) const override;

 private:
  struct RankedTag {
    int id;
    float probability;
    bool reported;
  };

  Assessment read_study(Session& session, int slot, const PreparedStudy& study) const;
  std::vector<RankedTag> rank_tags(std::span<const Rows> features) const;
  std::vector<Rows> encode_views(std::span<const Rows> features) const;
  Rows encode_tags(std::span<const RankedTag> tags) const;

  const Config& config_;
  cpu::Arena arena_{cpu::Arena::Pages::kHuge};
  Materials materials_;
  LungFinder lungs_;

  // ADNet
  PatchGrid patches_;
  AbnormalityHead abnormality_;
  float abnormal_from_;

  // TCNet
  SelfAttention tagger_attention_;
  Dense tagger_output_;
  std::vector<std::string> tag_names_;
  std::vector<float> thresholds_;
  int top_tags_;

  // The data encoder
  Dense projection_;
  Residual<SelfAttention> among_cells_;
  Residual<SelfAttention> among_views_;
  Residual<FeedForward> cell_ffn_;

  // The tag encoder
  Rows tag_embedding_;
  Residual<SelfAttention> among_tags_;
  Residual<FeedForward> tag_ffn_;
};

}  // namespace ratchet::hierarchical
