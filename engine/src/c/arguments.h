// Checks what C callers pass. A fault is a std::invalid_argument.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "base/error.h"

namespace ratchet::c {

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail<std::invalid_argument>(name, " must not be NULL.");
  return pointer;
}

// A copy of one of a caller's structs, or the defaults for NULL. A newer header's structs are
// longer, which does no harm while their extra fields are zero. Once a field is appended, this
// must also take the struct's earlier sizes.
template <typename Struct>
Struct read_struct(const Struct* array, const char* name, size_t index = 0) {
  constexpr size_t kMaxSize = 1024;
  Struct known{};
  if (array == nullptr) return known;
  const size_t size = array->struct_size;
  if (size < sizeof(Struct) || size > kMaxSize) {
    fail<std::invalid_argument>("struct_size must be sizeof(", name, "), which is ", sizeof(Struct),
                                ", but got ", size, ".");
  }
  const std::span bytes(reinterpret_cast<const char*>(array) + index * size, size);
  std::memcpy(&known, bytes.data(), sizeof(Struct));
  if (known.struct_size != size) {
    fail<std::invalid_argument>("struct_size must be the same in every ", name, ".");
  }
  bool unknown = std::ranges::any_of(bytes.subspan(sizeof(Struct)), [](char b) { return b != 0; });
  if constexpr (requires { known.reserved; }) unknown = unknown || known.reserved != 0;
  if (unknown) {
    fail<std::invalid_argument>("a field of ", name, " is set that this release does not know. ",
                                "Leave it zero, or upgrade libratchet.");
  }
  return known;
}

}  // namespace ratchet::c
