#pragma once

#include "cpu/arena.h"
#include "cpu/kernels/kernels.h"
#include "cpu/thread_pool.h"
#include "model/weights.h"

namespace ratchet::cpu {

// What the networks compute with.
struct Context {
  const Kernels& kernels;
  ThreadPool pool;
};

// A ScaleShift that no longer needs its file.
inline ScaleShift copy_to(Arena& arena, const ScaleShift& from) {
  return {{arena.copy(from.scale), from.scale.size()}, {arena.copy(from.shift), from.shift.size()}};
}

}  // namespace ratchet::cpu
