#pragma once

// Statistics under a file's keys, with all that is known of where they came from.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/formats/file_format.hpp"
#include "host/formats/parts.hpp"
#include "host/layout/record.hpp"

namespace stepform::formats {

/// Whether "prepare" or "starts" is known to have run.
inline bool has_run(const host::Record& record, const std::string& function) {
  return record.functions.contains(function) && !record.functions.at(function).empty();
}

/// The info.json and modality.json beside a dataset's own file. Each is a null if there is none.
struct DatasetFiles {
  Value info{};
  Value modality{};
};

struct Origin {
  std::string name;  ///< What messages call them.
  FileFormat format;
  std::optional<host::Record> record{};
  bool is_checkpoint = false;
  /// Where the keys are not columns.
  std::map<Role, std::string> role_keys{};
  /// They say which joints the keys are of, where no record does.
  DatasetFiles dataset{};
};

struct Key {
  std::string name;
  NormStats stats{};
  /// Whether a file has it as a column's, though it may be called as a role is.
  bool is_column = false;
  /// The chunk that the statistics were taken over, if they remember it.
  std::optional<RecipeOptions> chunk{};
  /// Why some of its fields could not be read. That stops only those who need the key.
  std::string fault{};
};

struct KeyedStats {
  Origin origin;
  std::vector<Key> keys{};
  /// Those that a role's own key was joined from.
  PartsByRole parts{};
  /// Whether they are a recipe's own, which cannot have been replaced since they were joined.
  bool is_of_recipe = false;

  /// Null if there is no key of just this name.
  const Key* find(std::string_view name) const {
    for (const Key& key : keys) {
      if (key.name == name) return &key;
    }
    return nullptr;
  }
};

}  // namespace stepform::formats
