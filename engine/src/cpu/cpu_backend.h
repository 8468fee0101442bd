#pragma once

#include <memory>

#include "cpu/kernels/kernels.h"
#include "model/model_file.h"
#include "runtime/backend.h"

namespace ratchet::cpu {

struct Settings {
  Precision precision;
  const Kernels& kernels;
  int threads;
  bool fold_attention = false;  // where it pays
  bool rough_weights = false;   // likewise
};

// Copies the weights out of `file`. `config` is the file's, and must outlive the back end.
std::unique_ptr<Backend> make_backend(const ModelFile& file, const Config& config,
                                      const Settings& settings);

}  // namespace ratchet::cpu
