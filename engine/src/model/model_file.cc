#include "model/model_file.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "model/json_view.h"

namespace ratchet {
namespace {

constexpr size_t kMaxTokenBytes = 1024;

double windows_of(const EncoderConfig& network) {
  double values = 0;
  for (const ImageStep& step : network.steps) {
    values += 1.0 * network.buffers[step.target].pixels() * step.window_size();
  }
  return values;
}

// A request's time and memory are products of sizes, which a small file can make vast.
void check_cost(const Config& config) {
  const auto require = [](const char* what, double amount, int power_of_two) {
    if (amount <= std::ldexp(1, power_of_two)) return;
    fail<ModelError>("its ", what, " would take ", amount, " values, above the limit of 2^",
                     power_of_two, ". Use a smaller image size or network.");
  };
  const DecoderConfig& decoder = config.decoder;
  require("attention grid", config.cells(), 14);  // first, since more could overflow below
  double windows = windows_of(config.encoder);
  if (config.hierarchy) {
    windows += windows_of(config.hierarchy->lungs.network) +
               kPatches * windows_of(config.hierarchy->patches);
    const double widest = std::max({3 * decoder.attention_width(), decoder.ffn_width, decoder.width,
                                    config.encoder.output().channels});
    require("data encoder", config.memory_cells() * widest, 27);
    require("attention among cells",
            1.0 * config.memory_cells() * config.cells() * decoder.attention_width(), 33);
  }
  const double keys =
      (1.0 * decoder.positions + config.memory_cells() + config.memory_tags()) * decoder.layers +
      2.0 * decoder.positions * decoder.impression_layers;
  require("image steps' windows", windows, 33);
  require("attention record", static_cast<double>(config.attention_size()) * decoder.positions, 27);
  require("key/value cache", 2 * keys * decoder.attention_width(), 29);
}

Vocabulary parse_vocabulary(const std::string& tokenizer_json, int size) {
  const nlohmann::json root = parse_json(tokenizer_json, "tokenizer");
  const JsonView tokenizer(root, "tokenizer");
  if (tokenizer["kind"].text() != "byte_bpe") tokenizer["kind"].reject("\"byte_bpe\"");
  std::vector<std::string> spellings;
  for (const JsonView& token : tokenizer["tokens"].elements()) {
    if (token.text().size() > kMaxTokenBytes)
      token.reject(concat("at most ", kMaxTokenBytes, " bytes"));
    spellings.push_back(token.text());
  }
  if (std::cmp_not_equal(spellings.size(), size)) {
    fail<ModelError>("the tokenizer has ", spellings.size(), " tokens, but the decoder has ", size,
                     ". Convert the checkpoint with the tokenizer that it was trained with.");
  }
  return Vocabulary(spellings);
}

DraftTable parse_drafts(const Container& container, int vocabulary_size) {
  DraftTable table;
  if (!container.all_metadata().contains("drafts")) return table;
  const nlohmann::json root = parse_json(container.metadata("drafts"), "drafts");
  const JsonView drafts(root, "drafts");
  for (const JsonView& order : drafts["orders"].elements()) {
    const size_t length = order["length"].integer(1, DraftTable::kLongestContext);
    const std::vector<int> ngrams = order["ngrams"].integers(0, vocabulary_size - 1);
    const std::vector<int> percents = order["percents"].integers(0, 100);
    if (ngrams.size() != percents.size() * (length + 1)) {
      order["ngrams"].reject("a context and its next token for each of the percents");
    }
    for (size_t i = 0; i < percents.size(); ++i) {
      const auto ngram = std::span(ngrams).subspan(i * (length + 1), length + 1);
      table.add(ngram.first(length), {ngram.back(), static_cast<float>(percents[i]) / 100});
    }
  }
  return table;
}

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& path)
    : path(path),
      container(path),
      config(parse_config(container.metadata("config"), container.metadata("preprocessing"))),
      vocabulary(parse_vocabulary(container.metadata("tokenizer"), config.decoder.vocabulary_size)),
      drafts(parse_drafts(container, config.decoder.vocabulary_size)),
      weights(bind_weights(container, config)) {
  check_cost(config);
  parse_json(container.metadata("card"), "card");
}

}  // namespace ratchet
