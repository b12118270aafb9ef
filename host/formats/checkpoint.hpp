#pragma once

// What a trained policy's files say: its statistics, and the options that it used them with.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/formats/keyed_stats.hpp"

namespace stepform::formats {

/// The folder of a checkpoint's file. Reading is the caller's job.
struct Folder {
  std::string path;
  /// A null if there is no such file.
  std::function<Value(const std::string& name)> json;
  /// A safetensors file's tensors FEATURE.STAT, as keys with fields. With a `prefix`, only those
  /// that start with it, among a model's weights.
  std::function<Value(const std::string& name, const std::optional<std::string>& prefix)> tensors;

  std::string file(const std::string& name) const { return path == "." ? name : path + "/" + name; }
};

/// What the user says beside the path.
struct Request {
  /// It chooses among embodiments or datasets.
  std::optional<std::string> embodiment{};
  /// A recipe's options, by name.
  Value given{Value::Fields{}};
};

/// An option to ask for.
struct Unsaid {
  std::string name;
  std::string hint;
};

struct Checkpoint {
  std::string file;  ///< In its folder.
  std::string format = "openpi";
  Value::Fields keys{};   ///< Each with its fields, as in a statistics file.
  Value::Fields said{};   ///< The options that the files state.
  Value::Fields usual{};  ///< Those that hold unless the user gives others.
  std::vector<Unsaid> unsaid{};
  Layout layout{};
  std::map<Role, std::string> role_keys{};  ///< Where there is no layout.
  std::optional<std::string> embodiment{};  ///< The one that was chosen, if there was a choice.
  /// Unset if something is unsaid, or the state's width is not known.
  std::optional<host::Record> record{};
};

/// "lerobot", "flat", "openvla" or "gr00t", of the file of this name whose JSON is `top`. Unset if
/// it is no checkpoint's.
STEPFORM_API std::optional<std::string> checkpoint_kind(const std::string& name, const Value& top);

/// Unset if the file is no checkpoint's. Throws `DataError` if it cannot be read, or if it is
/// `to_use` and neither it nor the user says some option.
STEPFORM_API std::optional<Checkpoint> read_checkpoint(const Folder& folder,
                                                       const std::string& name, const Value& top,
                                                       const Request& request, bool to_use);

/// The same for openpi's own file, which says nothing of the config that it was made for.
STEPFORM_API Checkpoint read_openpi_checkpoint(const Folder& folder, const std::string& name,
                                               const Value& keys, const Value& given);

/// The one of the `names` that `embodiment` chooses. `kind` is what the tool calls them.
STEPFORM_API std::string chosen(const std::string& file, const std::vector<std::string>& names,
                                const std::string& kind,
                                const std::optional<std::string>& embodiment);

/// For an `embodiment` that is given with a file that has no choice to make.
[[noreturn]] STEPFORM_API void refuse_choice(const std::string& file);

}  // namespace stepform::formats
