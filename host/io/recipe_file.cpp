// Finds a recipe's file, and checks it against the statistics that it was recorded with.

#include <dirent.h>
#include <sys/file.h>

#include <memory>
#include <vector>

#include "host/io/json_file.hpp"
#include "host/message.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/json.hpp"

namespace stepform::io {
namespace {

namespace fs = std::filesystem;
using host::fail;
using nlohmann::json;

constexpr const char* kRecipeKey = "stepform_recipe";
constexpr const char* kOpenpiKey = "norm_stats";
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
  const bool is_openpi = top.contains(kOpenpiKey);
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

void check_fresh(const Value& cover, const Files& files) {
  std::string name = files.statistics.filename().string();
  host::read_field(cover, "file", name);
  if (fs::path(name).filename() != name) fail("'", name, "' is not a file beside it");
  const fs::path file = files.statistics.parent_path() / name;
  const bool is_other = cover.find("file") != nullptr;
  const json other = is_other && is_file(file) ? read_json(file.string()) : json();
  const json& top = is_other ? other : files.top;
  const json& entries = top.contains(kOpenpiKey) ? top[kOpenpiKey] : top;

  std::vector<std::string> keys;
  std::string recorded;
  host::read(cover.at("keys"), "keys", keys);
  host::read(cover.at("checksum"), "checksum", recorded);
  Value::Fields covered;
  for (const std::string& key : keys) {
    covered.emplace_back(key, entries.contains(key) ? value_of(entries[key]) : Value{});
  }
  if (statistics_checksum({std::move(covered)}) != recorded) {
    fail<DataError>("this recipe is stale: the statistics of ", host::joined(keys), " in ", name,
                    " have changed since it was recorded; make both again");
  }
}

Recipe recipe_in(const Value& document, const Files& files) {
  const Value& recorded = document.at(kRecipeKey);
  if (recorded.as<Value::Fields>() == nullptr)
    host::wrong_type(kRecipeKey, "have fields", recorded);
  Value with_stats = recorded;
  const Value* stats = document.find(kOpenpiKey);
  std::get<Value::Fields>(with_stats.held).emplace_back("stats", stats ? *stats : Value{});
  Recipe recipe = Recipe::from_value(with_stats);

  const auto* covers = recorded.at("covers").as<Value::List>();
  if (covers == nullptr || covers->empty()) fail("it has no checksum of its statistics");
  for (const Value& cover : *covers) check_fresh(cover, files);
  std::string checksum;
  host::read(recorded.at("checksum"), "checksum", checksum);
  // In openpi's file the statistics are the tool's, which `covers` has answered for.
  if (checksum != fit_checksum(files.recipe == files.statistics ? recorded : with_stats)) {
    fail("its columns, its chunk or its own statistics have been edited");
  }
  return recipe;
}

}  // namespace

Recipe load_recipe(const fs::path& path) {
  const std::vector<FolderLock> locks = keep_writers_out(path);
  const Files files = find_files(path);
  const std::string name = files.recipe.string();
  const json beside = files.recipe == files.statistics ? json() : read_json(name);
  try {
    return recipe_in(value_of(files.recipe == files.statistics ? files.top : beside), files);
  } catch (const ArgumentError& error) {
    fail<DataError>(name, ": this recipe is damaged: ", error.what());
  } catch (const DataError& error) {
    fail<DataError>(name, ": ", error.what());
  }
}

}  // namespace stepform::io
