#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/warning.h"
#include "image/attention_box.h"
#include "model/config.h"
#include "runtime/options.h"
#include "runtime/sequence.h"
#include "runtime/study.h"
#include "text/sentences.h"
#include "text/vocabulary.h"

namespace ratchet {

struct Sentence {
  std::string text;
  float confidence;  // the geometric mean of its tokens' probabilities
  int image;
  Box box;
  TokenRange tokens;
};

// Milliseconds. Studies that are decoded together each report the whole batch's decoding.
struct Timings {
  double preprocess = 0;
  double encode = 0;
  double decode = 0;
};

struct Tag {
  std::string name;
  float probability;
  bool reported;  // it passed its threshold, and so the decoder was told of it
};

// What a hierarchical model made of one view. Boxes are in the view's own pixels.
struct Regions {
  std::optional<Box> lungs;
  Box crop;  // all that the networks saw
  PatchMap patch_map;
  std::array<Box, kPatches> patches;  // one that holds only padding is empty
};

struct Report {
  std::string text;
  std::optional<std::string> findings;
  std::optional<std::string> impression;
  std::vector<int> token_ids;
  std::vector<std::string> tokens;  // joined, they are `text`
  std::vector<float> logprobs;
  int images;
  std::vector<float> head_attention;  // [tokens, heads, images, cells]; 0 on a view not read
  std::vector<float> attention;       // [tokens, images, cells], the mean over heads
  std::vector<std::optional<GridBounds>> grids;  // one per image; none for a view not read
  std::vector<int> token_images;                 // the view that each token attends to most
  std::vector<Box> token_boxes;                  // each in that view
  std::vector<Sentence> sentences;
  StopReason stop_reason;
  std::vector<Warning> warnings;
  Timings timings;
  int passes;  // over the decoder's weights

  // A RATCHET leaves these empty.
  std::optional<float> abnormality;
  std::vector<Tag> tags;  // the likeliest first; for a normal study, only "normal"
  std::vector<std::optional<Regions>> regions;  // one per image; none for a view not read
};

Report compose_report(const Sequence& sequence, const PreparedStudy& study, const Timings& timings,
                      const GenerateOptions& options, const Config& config,
                      const Vocabulary& vocabulary);

}  // namespace ratchet
