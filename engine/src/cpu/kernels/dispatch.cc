#include "cpu/kernels/dispatch.h"

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ratchet::cpu {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> tables;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    tables.push_back(&kAvx512Kernels);
  }
  // Every processor with these two also has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    tables.push_back(&kAvx2Kernels);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) tables.push_back(&kNeonDotKernels);
#endif
  tables.push_back(&kPortableKernels);
  return tables;
}

const Kernels& select_kernels() {
  const char* variable = std::getenv("RATCHET_CPU_KERNELS");
  const std::string_view forced = variable == nullptr ? "" : variable;
  std::string names;
  for (const Kernels* table : supported_kernels()) {
    if (forced.empty() || forced == table->name) return *table;
    names += concat(names.empty() ? "" : ", ", table->name);
  }
  fail<BackendError>("RATCHET_CPU_KERNELS is '", forced, "', but this processor runs: ", names,
                     ". Choose one of those, or unset it.");
}

}  // namespace ratchet::cpu
