// Takes the place of the GPU runtime in a build without it.
#include "base/error.h"
#include "cuda/cuda_backend.h"

namespace ratchet::cuda {

Accelerator accelerator(int /*device*/) {
  fail<BackendError>("this libratchet has no GPU runtime. Install the CUDA toolkit, 12.6 or ",
                     "later, and then build it again.");
}

}  // namespace ratchet::cuda
