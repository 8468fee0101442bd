// Checked access to untrusted JSON. Every failure is a ModelError that names the field.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace ratchet {

nlohmann::json parse_json(std::string_view text, std::string_view name);

// Does not own the value.
class JsonView {
 public:
  JsonView(const nlohmann::json& value, std::string path)
      : value_(&value), path_(std::move(path)) {}

  bool has(const std::string& key) const;
  JsonView operator[](const std::string& key) const;
  std::vector<std::string> keys() const;
  std::vector<JsonView> elements() const;

  int64_t integer(int64_t least, int64_t most) const;
  std::vector<int> integers(int least, int most) const;  // a list of them
  float number(float least, float most) const;
  bool flag() const;
  bool flag_or_false(const std::string& key) const { return has(key) && (*this)[key].flag(); }
  const std::string& text() const;

  template <typename T>
  T choice(std::initializer_list<std::pair<std::string_view, T>> options) const {
    std::string names;
    for (const auto& [name, option] : options) {
      if (text() == name) return option;
      names += concat(names.empty() ? "one of " : ", ", name);
    }
    reject(names);
  }

  [[noreturn]] void reject(std::string_view expected) const;

 private:
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace ratchet
