#include "loader/model_file.h"

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "loader/classifier.h"
#include "model/config_reader.h"
#include "papers/hierarchical/hierarchical.h"
#include "papers/ratchet/ratchet.h"

namespace ratchet {
namespace {

constexpr size_t kMaxTokenBytes = 1024;

// The one list of the kinds of model.
Lowered lower_by_kind(const Container& container, Binder& tensors) {
  const nlohmann::json config = parse_json(container.metadata("config"), "config");
  const nlohmann::json recipe = parse_json(container.metadata("preprocessing"), "preprocessing");
  const JsonView json(config, "config");
  const auto lower =
      json["kind"].choice<decltype(&lower_ratchet)>({{"ratchet", lower_ratchet},
                                                     {"hierarchical", lower_hierarchical},
                                                     {"classifier", lower_classifier}});
  return lower(json, {recipe, "preprocessing"}, tensors);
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
  return {spellings, tokenizer.flag_or_false("spaces_between")};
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
    : mapping_(std::make_unique<MappedFile>(path)), container_(mapping_->bytes()) {
  lower();
}

ModelFile::ModelFile(std::span<const std::byte> bytes) : container_(bytes) { lower(); }

void ModelFile::lower() {
  Binder tensors(container_);
  lowered_ = lower_by_kind(container_, tensors);
  if (const int tokens = config().decoder.vocabulary_size; tokens > 0) {
    vocabulary_ = parse_vocabulary(container_.metadata("tokenizer"), tokens);
    drafts_ = parse_drafts(container_, tokens);
  }
  weights_ = tensors.weights(config());
  tensors.require_all_taken();
  limit_costs(config());
  parse_json(container_.metadata("card"), "card");

  weights_.release_pages = [mapping = mapping_.get()] {
    if (mapping != nullptr) mapping->release_pages();
  };
  weights_.release_pages();
}

std::unique_ptr<StudyReader> ModelFile::make_reader(const Config& config,
                                                    Precision precision) const {
  if (!lowered_.make_reader) {
    fail<ModelError>("neither writes nor judges findings. Choose another model.");
  }
  return lowered_.make_reader(config, weights_, precision);
}

}  // namespace ratchet
