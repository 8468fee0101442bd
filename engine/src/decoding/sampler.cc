#include "decoding/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <numeric>

#include "base/hash.h"

namespace ratchet {
namespace {

double sum(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

Sampler::Sampler(const Sampling& sampling, int vocabulary_size)
    : sampling_(sampling), weights_(vocabulary_size), ranked_(vocabulary_size) {}

int Sampler::draw(const Prediction& prediction, int banned, uint64_t seed, int position) {
  const int best = prediction.best_except(banned);
  const float largest = prediction.logits[best];
  std::ranges::transform(prediction.logits, weights_.begin(), [&](float logit) {
    return std::exp((logit - largest) / sampling_.temperature);
  });
  if (banned != kNoToken) weights_[banned] = 0;

  if (sampling_.top_k > 0 && sampling_.top_k < std::ssize(weights_)) {
    keep_top_k(prediction.logits, banned);
  }
  if (sampling_.top_p < 1) keep_top_p();

  const double uniform = static_cast<double>(mix(mix(0, seed), position) >> 11) * 0x1p-53;
  double left = uniform * sum(weights_);
  for (int token = 0; token < std::ssize(weights_); ++token) {
    left -= weights_[token];
    if (left < 0) return token;
  }
  return best;  // rounding left a remainder
}

// Ranks the logits, since a high temperature can round different ones to the same weight.
void Sampler::keep_top_k(std::span<const float> logits, int banned) {
  ranked_.assign(logits.begin(), logits.end());
  if (banned != kNoToken) ranked_.erase(ranked_.begin() + banned);
  const auto last = ranked_.begin() + sampling_.top_k - 1;
  std::ranges::nth_element(ranked_, last, std::greater());
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] < *last) weights_[token] = 0;
  }
}

void Sampler::keep_top_p() {
  const double total = sum(weights_);
  // All weights below this make up less than 1 - top_p together, so they need no sorting.
  const double negligible = total * (1 - sampling_.top_p) / static_cast<double>(weights_.size());
  ranked_.clear();
  std::ranges::copy_if(weights_, std::back_inserter(ranked_),
                       [&](float weight) { return weight >= negligible; });
  std::ranges::sort(ranked_, std::greater());

  float least = 1;
  double left = total * sampling_.top_p;
  for (const float weight : ranked_) {
    left -= weight;
    if (left < 0) break;
    least = weight;
  }
  std::ranges::replace_if(weights_, [&](float weight) { return weight < least; }, 0.0F);
}

}  // namespace ratchet
