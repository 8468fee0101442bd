// What each folder in papers/ gives the pipeline.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "decoding/options.h"
#include "study/assessment.h"
#include "study/study.h"

namespace ratchet {

// Takes studies from their images to the decoder's memories. It is immutable, and so safe to share
// between threads.
class StudyReader {
 public:
  StudyReader() = default;
  StudyReader(const StudyReader&) = delete;
  StudyReader& operator=(const StudyReader&) = delete;
  virtual ~StudyReader() = default;

  // What the networks get to see of an image.
  virtual ChosenView frame(const Image& image) const = 0;

  // Stores the memories of each study in a slot, from slot 0 on.
  virtual std::vector<Assessment> read(Session& session, std::span<const PreparedStudy> studies,
                                       const GenerateOptions& options) const = 0;
};

// A model file's config in the form that every model has.
struct Lowered {
  Config config;
  // Takes a copy of that config, which outlives the reader. It must be called while the file is
  // open. The guard has none.
  std::function<std::unique_ptr<StudyReader>(const Config&, const Weights&, Precision)> make_reader;
};

}  // namespace ratchet
