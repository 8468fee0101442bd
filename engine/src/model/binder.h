#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "model/weights.h"

namespace ratchet {

// Hands out a file's tensors by name. Throws ModelError for one that is missing or misshapen.
class Binder {
 public:
  explicit Binder(const Container& container) : tensors_(container.tensors()) {}

  std::span<const float> floats(const std::string& name, const std::vector<int64_t>& shape);
  Matrix matrix(const std::string& name, int rows, int columns);
  Linear linear(const std::string& name, int outputs, int inputs);

  // Without a norm.
  SublayerWeights attention(const std::string& name, int inputs, int inner, int outputs);
  SublayerWeights sublayer(const std::string& name, SublayerKind kind, const DecoderConfig& sizes);

  // Those of every part of `config`.
  Weights weights(const Config& config);

  // A spare tensor means that the config describes a smaller network than was trained.
  void require_all_taken() const;

 private:
  ScaleShift scale_shift(const std::string& name, int size);
  std::vector<NetworkWeights> networks(const std::vector<NetworkConfig>& configs);
  const std::pair<const std::string, Tensor>& take(const std::string& name,
                                                   const std::vector<int64_t>& shape);

  const std::map<std::string, Tensor>& tensors_;
  std::set<const Tensor*> taken_;
};

}  // namespace ratchet
