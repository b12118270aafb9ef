#include "host/formats/json_values.hpp"
#include "host/formats/matching.hpp"
#include "host/formats/recipe_file.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/formats/version_one.hpp"

namespace stepform::formats {
namespace {

Value::Fields keys_or_none(const Value& keys) {
  return keys.as<Value::Fields>() == nullptr ? Value::Fields{} : *keys.as<Value::Fields>();
}

void check_fresh(const RecipeFile& file, const Value& cover, RecordedRecipe& recorded) {
  std::string name = file.name;
  host::read_field(cover, "file", name);
  if (name.empty() || name.find('/') != std::string::npos)
    host::fail("'", name, "' is not a file beside it");
  const auto keys = required<std::vector<std::string>>(cover, "keys");
  const Value entries = file.keys_in(name);
  Value::Fields covered;
  covered.reserve(keys.size());
  for (const std::string& key : keys) covered.push_back({key, member(entries, key)});
  const bool is_fresh =
      recorded.record.version == 1
          ? required<std::string>(cover, "digest") == version_one::statistics_digest(covered)
          : required<std::string>(cover, "checksum") == statistics_checksum({covered});
  if (!is_fresh) {
    host::fail<DataError>("this recipe is stale: the statistics of ", host::joined(keys), " in ",
                          name, " have changed since it was recorded; make both again");
  }
  recorded.files.push_back(name);
  recorded.keys.insert(recorded.keys.end(), keys.begin(), keys.end());
}

Value with_stats(Value recipe, const Value& stats) {
  set_field(std::get<Value::Fields>(recipe.held), "stats", stats);
  return recipe;
}

/// In openpi's file, a recipe of version 1 could keep its statistics under GR00T's keys.
const Value* group_keys_of(const RecipeFile& file, const host::Record& record) {
  const Value& groups = member(file.recipe, "groups");
  return record.version == 1 && is_on(groups) ? &groups : nullptr;
}

/// In openpi's file the statistics are the tool's, which `covers` answers for.
bool is_unedited(const RecipeFile& file, const host::Record& record) {
  if (record.version > 1) {
    return required<std::string>(file.recipe, "checksum") ==
           fit_checksum(with_stats(file.recipe, file.own_keys));
  }
  const Value* groups = group_keys_of(file, record);
  return version_one::is_intact(file.recipe, keys_or_none(groups ? *groups : file.own_keys));
}

void add_keys(const Value& entries, const std::string& prefix, KeyedStats& stored) {
  for (const auto& [name, fields] : keys_or_none(entries)) {
    Key key{.name = name, .is_column = true};
    for (const auto& [field, numbers] : statistics_in(fields)) key.stats[prefix + field] = numbers;
    stored.keys.push_back(std::move(key));
  }
}

}  // namespace

RecordedRecipe checked_recipe(const RecipeFile& file) {
  const bool is_first = required<std::int64_t>(file.recipe, "version") == 1;
  RecordedRecipe recorded{is_first ? version_one::record_of(file.recipe)
                                   : host::Record::from_value(file.recipe)};
  for (const Value& cover : items_under(file.recipe, "covers")) check_fresh(file, cover, recorded);
  if (recorded.files.empty()) host::fail("it has no checksum of its statistics");
  if (!is_unedited(file, recorded.record))
    host::fail("its columns, its chunk or its own statistics have been edited");
  return recorded;
}

Recipe open_recipe(const RecipeFile& file) {
  const auto [record, files, keys] = checked_recipe(file);
  KeyedStats stored{{file.name, file_format(record.format), record}};
  if (const Value* groups = group_keys_of(file, record)) {
    stored.origin.format = file_format("gr00t");
    add_keys(*groups, "", stored);
  } else if (stored.origin.format.is_by_column && !is_on(file.own_keys)) {
    // Version 1 could leave them to be matched. A second file has the relative groups.
    for (const std::string& name : files)
      add_keys(file.keys_in(name), name == files.front() ? "" : kPerTimestampPrefix, stored);
  } else {
    const Value stats = is_on(file.own_keys) ? file.own_keys : file.keys_in(file.name);
    return Recipe::from_value(with_stats(record.to_value(), stats));
  }
  return recorded_recipe(stored);
}

}  // namespace stepform::formats
