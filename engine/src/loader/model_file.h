#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "model/container.h"
#include "model/mapped_file.h"
#include "study/reader.h"
#include "text/draft_table.h"
#include "text/vocabulary.h"

namespace ratchet {

// A .ratchet file, checked whole and lowered. Construction throws ModelError; the caller adds the
// file's name.
class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& path);
  // `bytes` must outlive it, and be aligned to eight.
  explicit ModelFile(std::span<const std::byte> bytes);

  const Container& container() const { return container_; }
  const Config& config() const { return lowered_.config; }
  const Weights& weights() const { return weights_; }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  const DraftTable& drafts() const { return drafts_; }  // empty where the file has none

  // `config` is a copy of config() that outlives the reader. Throws for a file such as the guard's.
  std::unique_ptr<StudyReader> make_reader(const Config& config, Precision precision) const;

 private:
  void lower();

  std::unique_ptr<MappedFile> mapping_;
  Container container_;
  Lowered lowered_{};
  Weights weights_{};
  Vocabulary vocabulary_;
  DraftTable drafts_;
};

}  // namespace ratchet
