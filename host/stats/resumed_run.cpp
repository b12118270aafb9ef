#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "host/message.hpp"
#include "host/recipe/checksum.hpp"
#include "host/recipe/derived.hpp"
#include "host/stats/resumed_run.hpp"

namespace stepform::host {
namespace {

using RunChanges = std::vector<std::string>;

constexpr std::size_t kMostChangesShown = 5;

const Value::Fields& run_part(const Value& run, std::string_view name) {
  const auto* fields = run.at(name).as<Value::Fields>();
  if (fields == nullptr) fail("its ", name, " have no names");
  return *fields;
}

/// `canonical` would round an integer, and an episode's number may be any.
bool are_same_entry(const Value& first, const Value& second) {
  if (first.as<std::int64_t>() != nullptr && second.as<std::int64_t>() != nullptr)
    return *first.as<std::int64_t>() == *second.as<std::int64_t>();
  if (first.as<Value::List>() != nullptr && second.as<Value::List>() != nullptr)
    return std::ranges::equal(*first.as<Value::List>(), *second.as<Value::List>(), are_same_entry);
  return canonical(first) == canonical(second);
}

/// As `to_string`, but with the fields spelled out: the change may be in any of them.
std::string entry_text(const Value& value) {
  std::string text;
  if (const auto* fields = value.as<Value::Fields>()) {
    for (const auto& [name, field] : *fields)
      text += message(text.empty() ? "'" : ", '", name, "': ", entry_text(field));
    return "{" + text + "}";
  }
  const auto* list = value.as<Value::List>();
  if (list == nullptr || list->empty() || list->front().as<Value::Fields>() == nullptr)
    return to_string(value);
  for (const Value& item : *list) text += (text.empty() ? "" : ", ") + entry_text(item);
  return "[" + text + "]";
}

/// A chunk option that is not stored is at its default, and any other is null.
Value run_option(const Value& run, const std::string& name) {
  if (const Value* stored = run.at("options").find(name)) return *stored;
  const OptionNames of_chunk = options_in("chunk");
  return std::ranges::count(of_chunk, name) > 0 ? option_value({}, name) : Value{};
}

Pairs run_pairs(const Value& run) {
  Value::Fields deltas;
  for (const char* name : {"delta", "state_index"})
    deltas.emplace_back(name, run_option(run, name));
  return pairs_of(RecipeOptions::from_value({deltas}));
}

void add_changed_options(const Value& stored, const Value& run, RunChanges& changes) {
  OptionNames names = options_in("chunk");
  for (const Value* side : {&run, &stored}) {
    for (const Value::Field& field : run_part(*side, "options")) {
      if (std::ranges::count(names, field.name) == 0) names.push_back(field.name);
    }
  }
  const bool has_same_deltas = run_pairs(stored) == run_pairs(run);  // However they are spelled.
  for (const std::string& name : names) {
    if (has_same_deltas && (name == "delta" || name == "state_index")) continue;
    const Value then = run_option(stored, name);
    const Value now = run_option(run, name);
    if (!are_same_entry(then, now))
      changes.push_back(message(name, " was ", entry_text(then), " and is ", entry_text(now)));
  }
}

std::map<std::string_view, const Value*> units_by_id(const Value::Fields& units) {
  std::map<std::string_view, const Value*> found;
  for (const auto& [id, facts] : units) found.emplace(id, &facts);
  return found;
}

void add_changed_units(const Value::Fields& stored, const Value::Fields& units,
                       RunChanges& changes) {
  const auto then = units_by_id(stored);
  const auto now = units_by_id(units);
  for (const Value::Field& unit : stored) {
    if (!now.contains(unit.name)) changes.push_back(unit.name + " is gone");
  }
  for (const auto& [id, facts] : units) {
    if (!then.contains(id)) {
      changes.push_back(id + " is new");
    } else if (!are_same_entry(*then.at(id), facts)) {
      changes.push_back(id + " has changed");
    }
  }
  const auto id = &Value::Field::name;
  if (changes.empty() && !std::ranges::equal(stored, units, {}, id, id))
    changes.emplace_back("the files come in another order");
}

}  // namespace

std::string run_changes(const Value& stored, const Value& run) {
  RunChanges changes;
  add_changed_options(stored, run, changes);
  add_changed_units(run_part(stored, "units"), run_part(run, "units"), changes);
  if (changes.empty()) return "";
  std::string text = "this is not the run that it recorded: " + changes.front();
  for (std::size_t i = 1; i < std::min(changes.size(), kMostChangesShown); ++i)
    text += "; " + changes[i];
  if (changes.size() > kMostChangesShown)
    text += message("; and ", changes.size() - kMostChangesShown, " more");
  return text + ". Undo that, or start again with an empty folder";
}

}  // namespace stepform::host
