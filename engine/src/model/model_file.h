#pragma once

#include <filesystem>

#include "model/config.h"
#include "model/container.h"
#include "model/weights.h"
#include "text/vocabulary.h"

namespace ratchet {

// A .ratchet file, checked whole. Construction throws ModelError; the caller adds the file's name.
struct ModelFile {
  explicit ModelFile(const std::filesystem::path& path);

  const std::filesystem::path path;
  const Container container;
  const Config config;
  const Vocabulary vocabulary;
  const Weights weights;
};

}  // namespace ratchet
