#include "report/evidence.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "decoding/stack_router.h"

namespace ratchet {
namespace {

// From the order in which the views were read to the order in which they were given.
void reorder_views(const float* weights, const PreparedStudy& study, size_t cells, float* map) {
  for (const ChosenView& view : study.views) {
    std::copy_n(weights, cells, map + view.index * cells);
    weights += cells;
  }
}

// A token that reads earlier tokens sees no image. It takes the maps of those that it attends to.
void trace_through_tokens(std::span<const float> weights, std::span<const float> earlier_maps,
                          std::span<float> map) {
  for (size_t token = 0; token < weights.size(); ++token) {
    const float* seen = &earlier_maps[token * map.size()];
    for (size_t cell = 0; cell < map.size(); ++cell) map[cell] += weights[token] * seen[cell];
  }
}

void add_maps(Report& report, const AttentionLog& attention, const PreparedStudy& study,
              const Config& config) {
  const DecoderConfig& decoder = config.decoder;
  const size_t heads = decoder.heads;
  const size_t cells = config.grid().pixels();
  const size_t map_size = report.images * cells;
  report.head_attention.resize(report.tokens.size() * heads * map_size);
  report.attention.resize(report.tokens.size() * map_size);
  int stack = 0;
  size_t start = 0;  // the tokens that earlier stacks wrote
  for (size_t token = 0; token < report.tokens.size(); ++token) {
    const int read = decoder.sublayers[decoder.stacks[stack].recorded].memory;
    const MemoryConfig& memory = decoder.memories[read];
    float* mean = &report.attention[token * map_size];
    for (size_t head = 0; head < heads; ++head) {
      const std::span weights = attention[token].subspan(head * memory.rows());
      const std::span map(&report.head_attention[(token * heads + head) * map_size], map_size);
      if (memory.origin == Origin::kStack) {
        trace_through_tokens(weights.first(start), report.attention, map);
      } else {
        reorder_views(weights.data(), study, cells, map.data());
      }
      for (size_t i = 0; i < map_size; ++i) mean[i] += map[i] / static_cast<float>(heads);
    }
    if (report.token_ids[token] == closing_token(decoder, stack)) {
      ++stack;
      start = token + 1;
    }
  }
}

double sum(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

float confidence(std::span<const float> logprobs) {
  return static_cast<float>(std::exp(sum(logprobs) / static_cast<double>(logprobs.size())));
}

void add_boxes(Report& report, const PreparedStudy& study, const Config& config) {
  report.grids.resize(report.images);
  std::vector<BoxFinder> finders;
  finders.reserve(study.views.size());
  for (const ChosenView& view : study.views) {
    report.grids[view.index] = grid_bounds(view.input);
    finders.emplace_back(config.grid(), view.input);
  }

  const size_t cells = config.grid().pixels();
  const size_t map_size = report.images * cells;
  const auto map_of = [&](size_t token) {
    return std::span(report.attention).subspan(token * map_size, map_size);
  };
  // The image that has most of a map, and the box in it.
  const auto locate = [&](std::span<const float> map) {
    const auto part = [&](const ChosenView& view) {
      return map.subspan(view.index * cells, cells);
    };
    const auto most = std::ranges::max_element(
        study.views, {}, [&](const ChosenView& view) { return sum(part(view)); });
    return std::pair(most->index, finders[most - study.views.begin()].box_of(part(*most)));
  };

  for (size_t token = 0; token < report.tokens.size(); ++token) {
    const auto [image, box] = locate(map_of(token));
    report.token_images.push_back(image);
    report.token_boxes.push_back(box);
  }
  for (const TokenRange range : split_sentences(report.tokens)) {
    std::vector<float> map(map_size);
    for (size_t token = range.begin; token < range.end; ++token) {
      std::ranges::transform(map, map_of(token), map.begin(), std::plus{});
    }
    const auto [image, box] = locate(map);
    const size_t length = range.end - range.begin;
    report.sentences.push_back(
        {.text = trim(join(std::span(report.tokens).subspan(range.begin, length))),
         .confidence = confidence(std::span(report.logprobs).subspan(range.begin, length)),
         .image = image,
         .box = box,
         .tokens = range});
  }
}

}  // namespace

void add_evidence(Report& report, const AttentionLog& attention, const PreparedStudy& study,
                  const Config& config) {
  add_maps(report, attention, study, config);
  add_boxes(report, study, config);
}

}  // namespace ratchet
