#include <algorithm>
#include <optional>
#include <vector>

#include "host/formats/file_format.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/io/json_file.hpp"
#include "host/message.hpp"
#include "stepform/json.hpp"

namespace stepform::io {
namespace {

using host::fail;
using nlohmann::json;

constexpr const char* kFingerprints = "__fingerprints__";
constexpr int kDeepestKey = 3;  // GR00T's embodiment, modality and group.

/// Whether the fields lie at the top of the file, under no key.
bool is_flat(const json& top) {
  const auto has = [&](const char* field) { return top.contains(field) && top[field].is_array(); };
  return has("mean") || has("min") || has("q01");
}

/// JSON has no NaN, so writers put a null for it.
bool holds_null(const json& value, int axes) {
  if (!value.is_array() || axes == 0) return value.is_null();
  return std::any_of(value.begin(), value.end(),
                     [&](const json& item) { return holds_null(item, axes - 1); });
}

/// Appends the numbers under `value`, and returns whether it has the rest of `shape`.
bool flatten(const json& value, const Dims& shape, int axis, std::vector<double>& numbers) {
  if (axis == shape.rank()) {
    if (!value.is_number() && !value.is_boolean()) return false;
    numbers.push_back(value.is_boolean() ? static_cast<double>(value.get<bool>())
                                         : value.get<double>());
    return true;
  }
  if (!value.is_array() || std::ssize(value) != shape[axis]) return false;
  return std::all_of(value.begin(), value.end(),
                     [&](const json& item) { return flatten(item, shape, axis + 1, numbers); });
}

std::optional<Array> to_array(const json& value, const std::string& where) {
  Dims shape;
  const json* first = &value;
  for (; first->is_array() && !first->empty() && shape.rank() < kMaxRank; first = &first->front()) {
    shape.push_back(std::ssize(*first));
  }
  if (shape.rank() == 0 || first->is_string() || first->is_object()) return std::nullopt;
  if (holds_null(value, kMaxRank)) return std::nullopt;
  std::vector<double> numbers;
  if (!flatten(value, shape, 0, numbers)) {
    fail<DataError>(where, " must be rows of equally many numbers");
  }
  return copy_to({numbers.data(), shape}, Device::cpu());
}

/// Adds the fields of `object` under `key`, and those of the objects in it under "key/name".
void collect(const json& object, const std::string& key, const std::string& file, int depth,
             std::map<std::string, NormStats>& stats) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object() && name != kFingerprints && depth < kDeepestKey) {
      collect(value, depth == 0 ? name : host::message(key, "/", name), file, depth + 1, stats);
    } else if (depth > 0 || is_flat(object)) {
      if (auto array = to_array(value, host::message(file, ": key '", key, "': ", name))) {
        stats[key][name] = *array;
        stats[key].try_emplace(formats::usual_name(name), *array);
      }
    }
  }
}

std::filesystem::path file_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const char* name : {"norm_stats.json", "dataset_statistics.json", "statistics.json"}) {
    if (exists(folder / name, ignored)) return folder / name;
  }
  return folder / "norm_stats.json";
}

}  // namespace

std::map<std::string, NormStats> load_stats(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string name = (is_directory(path, ignored) ? file_in(path) : path).string();
  const json document = read_json(name);

  std::map<std::string, NormStats> stats;
  const json& keys =
      document.contains(formats::kStatsKey) ? document[formats::kStatsKey] : document;
  if (keys.is_object()) collect(keys, "actions", name, 0, stats);
  if (stats.empty() && !keys.contains(kFingerprints)) {
    fail<DataError>(name, ": this is not a statistics file");
  }
  return stats;
}

}  // namespace stepform::io
