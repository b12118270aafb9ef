// Finds and reads a recipe's files. host/formats checks them.

#include <dirent.h>
#include <sys/file.h>

#include <memory>
#include <vector>

#include "host/formats/file_format.hpp"
#include "host/formats/recipe_file.hpp"
#include "host/io/json_file.hpp"
#include "host/message.hpp"
#include "stepform/json.hpp"

namespace stepform::io {
namespace {

namespace fs = std::filesystem;
using formats::kRecipeKey;
using formats::kStatsKey;
using host::fail;
using nlohmann::json;

constexpr std::string_view kSuffix = ".recipe.json";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return is_regular_file(path, ignored);
}

fs::path place_of_recipe(fs::path statistics) { return statistics.replace_extension(kSuffix); }

struct CloseFolder {
  void operator()(DIR* folder) const { closedir(folder); }
};
using FolderLock = std::unique_ptr<DIR, CloseFolder>;

/// Keeps Python's saves out of the folders that `path` may mean, so that no half-replaced set of
/// files is read. Both take the locks in the order of the folders' names.
std::vector<FolderLock> keep_writers_out(const fs::path& path) {
  std::error_code ignored;
  const fs::path place = weakly_canonical(absolute(path, ignored), ignored);
  const fs::path folder = is_directory(place, ignored) ? place : place.parent_path();
  std::vector<FolderLock> locks;
  for (const fs::path& each : {folder, folder / "meta"}) {
    locks.emplace_back(opendir(each.c_str()));
    if (locks.back()) flock(dirfd(locks.back().get()), LOCK_SH);  // Some file systems have none.
  }
  return locks;
}

/// A tool's statistics file, and the one that has its recipe: the same for openpi's.
struct Files {
  fs::path statistics;
  json top;
  fs::path recipe;
};

std::optional<Files> files_of(fs::path statistics) {
  std::error_code ignored;
  if (is_symlink(statistics, ignored) && !is_file(place_of_recipe(statistics))) {
    statistics = weakly_canonical(statistics, ignored);
  }
  json top = read_json(statistics.string());
  const bool is_openpi = top.contains(kStatsKey);
  fs::path recipe = is_openpi ? statistics : place_of_recipe(statistics);
  if (is_openpi ? !top.contains(kRecipeKey) : !is_file(recipe)) return std::nullopt;
  return Files{std::move(statistics), std::move(top), std::move(recipe)};
}

Files find_files(const fs::path& path) {
  std::error_code ignored;
  std::vector<fs::path> candidates;
  if (const std::string name = path.string(); name.ends_with(kSuffix)) {
    candidates.emplace_back(name.substr(0, name.size() - kSuffix.size()) + ".json");
  } else if (!is_directory(path, ignored)) {
    candidates.push_back(path);
  } else {
    for (const char* own :
         {"norm_stats.json", "stats.json", "meta/norm_stats.json", "meta/stats.json"}) {
      if (is_file(path / own)) candidates.push_back(path / own);
    }
  }
  std::optional<Files> found;
  for (const fs::path& candidate : candidates) {
    std::optional<Files> files = files_of(candidate);
    if (found && files) {
      fail<DataError>(found->statistics.string(), " and ", candidate.string(),
                      " each have a recipe: name the file that you mean");
    }
    if (files) found = std::move(files);
  }
  if (!found) {
    fail<DataError>(path.string(),
                    ": there is no recipe here; `stepform stats` and Recipe.save "
                    "record one, and a checkpoint's is saved with load_recipe(OLD).save(NEW)");
  }
  return *std::move(found);
}

Value keys_in(const json& top) { return value_of(top.contains(kStatsKey) ? top[kStatsKey] : top); }

Recipe recipe_in(const Files& files, const json& top) {
  const auto field = [&](const char* name) {
    return top.contains(name) ? value_of(top[name]) : Value{};
  };
  const auto keys_beside = [&](const std::string& name) {
    const fs::path file = files.statistics.parent_path() / name;
    if (file == files.statistics) return keys_in(files.top);
    return is_file(file) ? keys_in(read_json(file.string())) : Value{};
  };
  if (!top.contains(kRecipeKey)) fail("it lacks '", kRecipeKey, "'");
  return formats::open_recipe({.recipe = field(kRecipeKey),
                               .own_keys = &top == &files.top ? Value{} : field(kStatsKey),
                               .name = files.statistics.filename().string(),
                               .keys_in = keys_beside});
}

}  // namespace

Recipe load_recipe(const fs::path& path) {
  const std::vector<FolderLock> locks = keep_writers_out(path);
  const Files files = find_files(path);
  const std::string name = files.recipe.string();
  const json beside = files.recipe == files.statistics ? json() : read_json(name);
  try {
    return recipe_in(files, files.recipe == files.statistics ? files.top : beside);
  } catch (const ArgumentError& error) {
    fail<DataError>(name, ": this recipe is damaged: ", error.what());
  } catch (const DataError& error) {
    fail<DataError>(name, ": ", error.what());
  }
}

}  // namespace stepform::io
