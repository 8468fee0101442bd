#include "model/json_view.h"

#include <algorithm>

namespace ratchet {

using Json = nlohmann::json;

namespace {

constexpr size_t kMaxQuoted = 120;

// Not by the parser's callback, with which a list of objects takes quadratic time.
void check_depth(std::string_view text, std::string_view name) {
  constexpr int kMaxDepth = 16;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && (text[i] == ']' || text[i] == '}')) {
      --depth;
    } else if (!in_string && (text[i] == '[' || text[i] == '{') && ++depth > kMaxDepth) {
      fail<ModelError>("its ", name, " is nested too deeply.");
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view name) {
  check_depth(text, name);
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) {
    fail<ModelError>("is damaged: its ", name, " is not a JSON object. Copy or convert it again.");
  }
  return value;
}

bool JsonView::has(const std::string& key) const {
  return value_->contains(key) && !value_->at(key).is_null();
}

JsonView JsonView::operator[](const std::string& key) const {
  if (!has(key)) fail<ModelError>(path_, " has no '", key, "'. Convert the checkpoint again.");
  return {value_->at(key), path_ + "." + key.substr(0, kMaxQuoted)};
}

std::vector<std::string> JsonView::keys() const {
  if (!value_->is_object()) reject("an object");
  std::vector<std::string> keys;
  for (const auto& item : value_->items()) keys.push_back(item.key());
  return keys;
}

std::vector<JsonView> JsonView::elements() const {
  if (!value_->is_array()) reject("a list");
  std::vector<JsonView> elements;
  elements.reserve(value_->size());
  for (const Json& element : *value_) {
    elements.emplace_back(element, path_ + "[" + std::to_string(elements.size()) + "]");
  }
  return elements;
}

int64_t JsonView::integer(int64_t least, int64_t most) const {
  if (value_->is_number_integer()) {
    const auto value = value_->get<int64_t>();
    if (least <= value && value <= most) return value;
  }
  reject(concat("a whole number from ", least, " to ", most));
}

std::vector<int> JsonView::integers(int least, int most) const {
  const auto in_range = [&](const Json& element) {
    return element.is_number_integer() && least <= element.get<int64_t>() &&
           element.get<int64_t>() <= most;
  };
  if (!value_->is_array() || !std::ranges::all_of(*value_, in_range)) {
    reject(concat("a list of whole numbers from ", least, " to ", most));
  }
  return value_->get<std::vector<int>>();
}

float JsonView::number(float least, float most) const {
  if (value_->is_number()) {
    const auto value = value_->get<double>();
    if (least <= value && value <= most) return static_cast<float>(value);
  }
  reject(concat("a number from ", least, " to ", most));
}

bool JsonView::flag() const {
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

const std::string& JsonView::text() const {
  if (!value_->is_string()) reject("a string");
  return value_->get_ref<const std::string&>();
}

void JsonView::reject(std::string_view expected) const {
  const std::string found = value_->dump(-1, ' ', /*ensure_ascii=*/true).substr(0, kMaxQuoted);
  fail<ModelError>(path_, " is ", found, ", but must be ", expected,
                   ". Convert the checkpoint again.");
}

}  // namespace ratchet
