#include <filesystem>
#include <fstream>

#include "host/io/json_file.hpp"
#include "host/message.hpp"

namespace stepform::io {

nlohmann::json read_json(const std::string& name) {
  using host::fail;
  using nlohmann::json;
  constexpr std::uintmax_t kMaxBytes = std::uintmax_t{4} << 30;

  std::error_code ignored;
  std::ifstream file(name, std::ios::binary);
  if (!file) fail<DataError>(name, ": cannot be opened");
  if (std::filesystem::is_regular_file(name, ignored) &&
      std::filesystem::file_size(name, ignored) > kMaxBytes) {
    fail<DataError>(name, ": a JSON file may have at most ", kMaxBytes >> 30, " GiB");
  }
  try {
    return json::parse(file);  // It does not recurse, so any depth is safe.
  } catch (const json::exception& error) {
    fail<DataError>(name, ": this is not valid JSON: ", error.what());
  }
}

Value value_of(const nlohmann::json& value, int depth) {
  constexpr int kMaxDepth = 100;
  if (depth > kMaxDepth) host::fail("it is nested more than ", kMaxDepth, " deep");
  if (value.is_boolean()) return {value.get<bool>()};
  if (value.is_number_unsigned() && value.get<std::int64_t>() < 0) return {value.get<double>()};
  if (value.is_number_integer()) return {value.get<std::int64_t>()};
  if (value.is_number()) return {value.get<double>()};
  if (value.is_string()) return {value.get<std::string>()};
  if (value.is_array()) {
    Value::List items;
    for (const nlohmann::json& item : value) items.push_back(value_of(item, depth + 1));
    return {std::move(items)};
  }
  if (!value.is_object()) return {};
  Value::Fields fields;
  for (const auto& [name, field] : value.items()) {
    // The correlation may have 67 million numbers, and serving needs none.
    if (name != "action_correlation_cholesky")
      fields.emplace_back(name, value_of(field, depth + 1));
  }
  return {std::move(fields)};
}

}  // namespace stepform::io
