#include "papers/hierarchical/abnormality.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ratchet::hierarchical {
namespace {

void scale_to_unit_length(std::span<float> vector) {
  const double squares = std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
  const auto length = static_cast<float>(std::max(std::sqrt(squares), 1e-12));
  for (float& value : vector) value /= length;
}

// Each patch with its eight neighbours, and zeros for those beyond the edge.
Rows neighbourhoods(const Rows& patches) {
  const int width = patches.columns();
  Rows windows(kPatches, 9 * width);
  for (int patch = 0; patch < kPatches; ++patch) {
    for (int tap = 0; tap < 9; ++tap) {
      const int y = patch / kPatchesPerSide + tap / 3 - 1;
      const int x = patch % kPatchesPerSide + tap % 3 - 1;
      if (std::min(y, x) < 0 || std::max(y, x) >= kPatchesPerSide) continue;
      std::copy_n(patches.row(y * kPatchesPerSide + x), width,
                  windows.row(patch) + ptrdiff_t{tap} * width);
    }
  }
  return windows;
}

}  // namespace

Box patch_in_input(int patch, const PatchGrid& grid) {
  const int top = patch / kPatchesPerSide * grid.step_down;
  const int left = patch % kPatchesPerSide * grid.step_across;
  return {left, top, left + grid.patch.columns, top + grid.patch.rows};
}

std::vector<float> cut_patches(const NetworkInput& input, const PatchGrid& grid) {
  std::vector<float> patches;
  patches.reserve(kPatches * grid.patch.size());
  for (int patch = 0; patch < kPatches; ++patch) {
    const Box box = patch_in_input(patch, grid);
    for (ptrdiff_t y = box.top; y < box.bottom; ++y) {
      const auto row = input.pixels.begin() + y * input.columns;
      patches.insert(patches.end(), row + box.left, row + box.right);
    }
  }
  return patches;
}

AbnormalityHead::AbnormalityHead(const Materials& materials, const AbnormalityParts& parts)
    : near_(materials, {parts.near}),
      whole_(materials, {parts.whole}),
      output_(materials, {parts.output}),
      patch_(materials, {parts.patch}) {}

AbnormalityHead::Verdict AbnormalityHead::judge(Rows embeddings) const {
  for (int patch = 0; patch < kPatches; ++patch) {
    scale_to_unit_length({embeddings.row(patch), static_cast<size_t>(embeddings.columns())});
  }
  const Rows grid = tanh_of(near_(neighbourhoods(embeddings)));
  const Rows logit = output_(tanh_of(whole_(as_rows(grid.values(), kPatches * grid.columns()))));
  const Rows logits = patch_(embeddings);
  require_finite(logit.values(), "ADNet");
  require_finite(logits.values(), "ADNet");

  Verdict verdict{sigmoid(*logit.row(0)), std::vector<float>(kPatches)};
  std::ranges::transform(logits.values(), verdict.map.begin(), sigmoid);
  return verdict;
}

}  // namespace ratchet::hierarchical
