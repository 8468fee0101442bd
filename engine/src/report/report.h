#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/sequence.h"
#include "base/warning.h"
#include "image/attention_box.h"
#include "study/assessment.h"
#include "text/sentences.h"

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
  Assessment assessment;
};

}  // namespace ratchet
