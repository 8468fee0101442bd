#include "runtime/report.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "hierarchy/abnormality.h"
#include "text/checks.h"

namespace ratchet {
namespace {

void add_sections(Report& report, int impression_token) {
  const std::span<const std::string> tokens = report.tokens;
  const auto findings_length = static_cast<size_t>(
      std::ranges::find(report.token_ids, impression_token) - report.token_ids.begin());
  report.findings = trim(join(tokens.first(findings_length)));
  report.impression = trim(join(tokens.subspan(std::min(findings_length + 1, tokens.size()))));
}

// The impression token is the last that the findings' layers write.
size_t tokens_that_see_images(const Sequence& sequence, const Config& config) {
  const std::vector<int>& tokens = sequence.tokens;
  if (config.decoder.impression_layers == 0) return tokens.size();
  const size_t findings = std::ranges::find(tokens, config.tokens.impression) - tokens.begin();
  return std::min(findings + 1, tokens.size());
}

// A token of the impression sees no image. It takes the attention of the findings that it reads.
void trace_through_findings(Report& report, const Sequence& sequence, size_t findings,
                            const Config& config) {
  const size_t heads = config.decoder.heads;
  const size_t map_size = static_cast<size_t>(report.images) * config.cells();
  for (size_t map = findings * heads; map < report.tokens.size() * heads; ++map) {
    const float* weights =
        &sequence.attention[map / heads * config.attention_size() + config.image_attention_size() +
                            map % heads * config.decoder.positions];
    float* of_head = &report.head_attention[map * map_size];
    float* mean = &report.attention[map / heads * map_size];
    for (size_t token = 0; token < findings; ++token) {
      const float* seen = &report.attention[token * map_size];
      for (size_t cell = 0; cell < map_size; ++cell) of_head[cell] += weights[token] * seen[cell];
    }
    for (size_t cell = 0; cell < map_size; ++cell)
      mean[cell] += of_head[cell] / static_cast<float>(heads);
  }
}

// From the order in which the views were read to the order in which they were given.
void add_attention(Report& report, const Sequence& sequence, const PreparedStudy& study,
                   const Config& config) {
  const size_t heads = config.decoder.heads;
  const size_t cells = config.cells();
  const size_t map_size = report.images * cells;
  report.head_attention.resize(report.tokens.size() * heads * map_size);
  report.attention.resize(report.tokens.size() * map_size);
  const size_t seeing = tokens_that_see_images(sequence, config);
  for (size_t map = 0; map < seeing * heads; ++map) {
    const float* recorded = &sequence.attention[map / heads * config.attention_size() +
                                                map % heads * config.memory_cells()];
    for (const ChosenView& view : study.views) {
      float* of_head = &report.head_attention[map * map_size + view.index * cells];
      float* mean = &report.attention[map / heads * map_size + view.index * cells];
      for (size_t cell = 0; cell < cells; ++cell) {
        of_head[cell] = *recorded++;
        mean[cell] += of_head[cell] / static_cast<float>(heads);
      }
    }
  }
  trace_through_findings(report, sequence, seeing, config);
}

void add_assessment(Report& report, const Assessment& assessment, const PreparedStudy& study,
                    const HierarchyConfig& config) {
  report.abnormality = assessment.abnormality;
  for (const auto& [id, probability, reported] : assessment.tags) {
    report.tags.push_back({config.tagger.tags[id], probability, reported});
  }
  if (report.tags.empty()) report.tags.push_back({"normal", 1 - assessment.abnormality, false});

  report.regions.resize(report.images);
  for (size_t i = 0; i < study.views.size(); ++i) {
    const auto& [input, index, lungs] = study.views[i];
    Regions regions{
        lungs, in_image({0, 0, input.columns, input.rows}, input), assessment.patch_maps[i], {}};
    for (int patch = 0; patch < kPatches; ++patch) {
      regions.patches[patch] = in_image(hierarchy::patch_in_input(patch, config), input);
    }
    report.regions[index] = regions;
  }
}

double sum(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

float confidence(std::span<const float> logprobs) {
  return static_cast<float>(std::exp(sum(logprobs) / static_cast<double>(logprobs.size())));
}

void add_evidence(Report& report, const PreparedStudy& study, const Config& config) {
  report.grids.resize(report.images);
  std::vector<BoxFinder> finders;
  finders.reserve(study.views.size());
  for (const ChosenView& view : study.views) {
    report.grids[view.index] = grid_bounds(view.input);
    finders.emplace_back(config.encoder.output(), view.input);
  }

  const size_t cells = config.cells();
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

std::string say_which_were_read(const PreparedStudy& study) {
  std::set<int> numbers;
  for (const ChosenView& view : study.views) numbers.insert(view.index + 1);
  if (numbers.size() == 1) {
    return concat("This model reads one view. It read view ", *numbers.begin(), " of ",
                  study.images, ", which looks most like a frontal one, and no other.");
  }
  std::string list;
  for (const int number : numbers) {
    if (!list.empty()) list += number == *numbers.rbegin() ? " and " : ", ";
    list += std::to_string(number);
  }
  return concat("This model reads at most ", numbers.size(), " views. It read views ", list, " of ",
                study.images, ", and no other.");
}

// A hierarchical model's words follow its tags, and so say nothing of what those lack.
void warn_of_assessment(Report& report, const GenerateOptions& options) {
  if (report.abnormality >= 0.5F && std::ranges::none_of(report.tags, &Tag::reported)) {
    report.warnings.push_back({"unnamed_abnormality",
                               "The model judged this study abnormal but could name no finding, "
                               "so its own sentences read as normal."});
  }
  if (!options.prefix.empty()) {
    report.warnings.push_back({"prefix_unjudged",
                               "The model writes from its own tags, so the rest of the report and "
                               "the impression may contradict the prefix."});
  }
  if (options.sampling || options.beam_size > 1 || options.min_tokens > 0) {
    report.warnings.push_back({"wording_unjudged",
                               "Sampling, beams or a least length can add or drop findings that "
                               "the model's tags do not bear out. Decode greedily."});
  }
}

void add_warnings(Report& report, const PreparedStudy& study, const GenerateOptions& options) {
  if (study.images > std::ssize(study.views)) {
    report.warnings.push_back({"views_ignored", say_which_were_read(study)});
  }
  report.warnings.insert(report.warnings.end(), study.warnings.begin(), study.warnings.end());
  if (report.abnormality && !options.only_prefix) warn_of_assessment(report, options);
  if (report.stop_reason == StopReason::kLimit) {
    report.warnings.push_back(
        {"cut_off", concat("The report stopped at the limit of ", report.tokens.size(),
                           " tokens and may be incomplete. Raise max_tokens.")});
  }
  if (loops(report.text)) {
    report.warnings.push_back(
        {"repetition", "The report repeats itself, and may have left out findings while it did."});
  }
  if (const auto cue = cue_of_prior_study(report.text)) {
    report.warnings.push_back(
        {"cites_prior", concat("The report refers to an earlier study ('", *cue,
                               "'), but the model saw none. Check or remove the comparison.")});
  }
}

}  // namespace

Report compose_report(const Sequence& sequence, const PreparedStudy& study, const Timings& timings,
                      const GenerateOptions& options, const Config& config,
                      const Vocabulary& vocabulary) {
  Report report{};
  report.token_ids = sequence.tokens;
  report.tokens = vocabulary.decode(sequence.tokens);
  report.text = join(report.tokens);
  report.logprobs = sequence.logprobs;
  report.images = study.images;
  report.stop_reason = sequence.stop.value_or(StopReason::kLimit);
  report.timings = timings;
  report.passes = sequence.passes;
  if (config.tokens.impression) add_sections(report, *config.tokens.impression);
  add_attention(report, sequence, study, config);
  add_evidence(report, study, config);
  if (sequence.assessment && config.hierarchy)
    add_assessment(report, *sequence.assessment, study, *config.hierarchy);
  add_warnings(report, study, options);
  return report;
}

}  // namespace ratchet
