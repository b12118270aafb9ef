#include "host/formats/file_format.hpp"
#include "host/message.hpp"
#include "host/recipe/derived.hpp"

namespace stepform::formats {
namespace {

FileFormat gr00t_format(bool has_fingerprints) {
  return {.name = "gr00t",
          .file_name = "stats.json",
          .is_by_column = true,
          .has_groups = true,
          .has_fingerprints = has_fingerprints,
          .edge = Edge::kDrop,
          .embodiment = "new_embodiment"};
}

}  // namespace

const FileFormat& file_format(std::string_view name) {
  static const std::vector<std::pair<std::string_view, FileFormat>> formats{
      {"openpi", {.name = "openpi", .file_name = "norm_stats.json"}},
      {"lerobot", {.name = "lerobot", .file_name = "stats.json", .is_by_column = true}},
      {"gr00t", gr00t_format(true)},
      {"gr00t_n16", gr00t_format(false)},
  };
  std::string names;
  for (const auto& [known, format] : formats) {
    if (known == name) return format;
    (names += names.empty() ? "" : ", ") += known;
  }
  host::fail("format must be one of ", names, ", not '", name, "'");
}

std::string usual_format(const std::string& name, const RecipeOptions& options) {
  const bool lacks_steps = name == "lerobot" && options.actions.per_timestamp;
  return lacks_steps || host::changes_state(options) ? "openpi" : name;
}

}  // namespace stepform::formats
