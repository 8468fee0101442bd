// Checks what C callers pass. A fault is a std::invalid_argument.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "base/error.h"
#include "ratchet.h"

namespace ratchet::c {

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail<std::invalid_argument>(name, " must not be NULL.");
  return pointer;
}

// The shortest that each struct has been in a release. Fields are only ever appended.
template <typename Struct>
inline constexpr size_t kFirstSize = 0;
template <>
inline constexpr size_t kFirstSize<ratchet_load_options> =
    offsetof(ratchet_load_options, reserved) + sizeof(int32_t);
template <>
inline constexpr size_t kFirstSize<ratchet_image> =
    offsetof(ratchet_image, view_position) + sizeof(const char*);
template <>
inline constexpr size_t kFirstSize<ratchet_generate_options> =
    offsetof(ratchet_generate_options, user_data) + sizeof(void*);

// A copy of one of a caller's structs, or the defaults for NULL. The fields that an older header
// lacks get their defaults. A newer header's extra fields do no harm while they are zero.
template <typename Struct>
Struct read_struct(const Struct* array, const char* name, size_t index = 0) {
  static_assert(kFirstSize<Struct> > 0);
  constexpr size_t kMaxSize = 1024;
  Struct known{};
  if (array == nullptr) return known;
  const size_t size = array->struct_size;
  if (size < kFirstSize<Struct> || size > kMaxSize) {
    fail<std::invalid_argument>("struct_size must be sizeof(", name, "), which is ", sizeof(Struct),
                                ", but got ", size, ".");
  }
  const std::span bytes(reinterpret_cast<const char*>(array) + index * size, size);
  const size_t shared = std::min(size, sizeof(Struct));
  std::memcpy(&known, bytes.data(), shared);
  if (known.struct_size != size) {
    fail<std::invalid_argument>("struct_size must be the same in every ", name, ".");
  }
  bool unknown = std::ranges::any_of(bytes.subspan(shared), [](char b) { return b != 0; });
  if constexpr (requires { known.reserved; }) unknown = unknown || known.reserved != 0;
  if (unknown) {
    fail<std::invalid_argument>("a field of ", name, " is set that this release does not know. ",
                                "Leave it zero, or upgrade libratchet.");
  }
  return known;
}

}  // namespace ratchet::c
