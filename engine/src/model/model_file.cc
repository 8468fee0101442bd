#include "model/model_file.h"

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "model/json_view.h"

namespace ratchet {
namespace {

Vocabulary parse_vocabulary(const std::string& tokenizer_json, int size) {
  const nlohmann::json root = parse_json(tokenizer_json, "tokenizer");
  const JsonView tokenizer(root, "tokenizer");
  if (tokenizer["kind"].text() != "byte_bpe") tokenizer["kind"].reject("\"byte_bpe\"");
  std::vector<std::string> spellings;
  for (const JsonView& token : tokenizer["tokens"].elements()) spellings.push_back(token.text());
  if (std::cmp_not_equal(spellings.size(), size)) {
    fail<ModelError>("the tokenizer has ", spellings.size(), " tokens, but the decoder has ", size,
                     ". Convert the checkpoint with the tokenizer that it was trained with.");
  }
  return Vocabulary(spellings);
}

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& path)
    : path(path),
      container(path),
      config(parse_config(container.metadata("config"), container.metadata("preprocessing"))),
      vocabulary(parse_vocabulary(container.metadata("tokenizer"), config.decoder.vocabulary_size)),
      weights(bind_weights(container, config)) {
  parse_json(container.metadata("card"), "card");
}

}  // namespace ratchet
