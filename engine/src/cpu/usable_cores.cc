#include "cpu/usable_cores.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

namespace ratchet::cpu {
namespace {

int cores_in_affinity() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// Zero where there is no quota, which cgroup v2 writes as "max" and v1 as -1.
double cores_in_quota() {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

}  // namespace

int usable_cores() {
  const int cores = cores_in_affinity();
  const double quota = cores_in_quota();
  return std::max(1, quota > 0 && quota < cores ? static_cast<int>(std::floor(quota)) : cores);
}

}  // namespace ratchet::cpu
