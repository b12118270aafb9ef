// OpenVLA's statistics by dataset and role, and the flat files of other tools.

#include <algorithm>

#include "host/formats/checkpoint_readers.hpp"
#include "host/formats/json_values.hpp"
#include "host/formats/stats_fields.hpp"

namespace stepform::formats {
namespace {

bool has_statistic_lists(const Value& entry) {
  const auto is_one = [](const Value::Field& field) {
    const bool is_list = field.value.as<Value::List>() || field.value.as<Array>();
    return is_list && is_statistic(usual_name(field.name));
  };
  return entry.as<Value::Fields>() && std::ranges::any_of(*entry.as<Value::Fields>(), is_one);
}

const Value& datasets_in(const Value& top) {
  const Value* nested = top.find(kStatsKey);
  return *(nested != nullptr ? nested : &top);
}

std::vector<Unsaid> unsaid_scaling() {
  return {{"mode", kModeHint}, {"convention", host::joined(host::names_of(Convention{}))}};
}

/// A policy that takes no state has zeros there, of the actions' width.
bool is_of_a_state(const Value& fields) {
  return std::ranges::any_of(usual_statistics_in(fields),
                             [](const auto& field) { return reaches_past(field.second, 0); });
}

/// Others write this file too, and scale otherwise: starVLA has a "state", Octo has "p01", and
/// OpenVLA-OFT has a mask for joints, which leaves no gripper out.
bool is_of_another_tool(const Value& dataset, const Value& mask) {
  const bool scales_all = is_on(mask) && std::ranges::all_of(*mask.as<Value::List>(), is_on);
  return scales_all || member(dataset, "state").as<Value::Fields>() != nullptr ||
         dataset.at("action").find("q01") == nullptr;
}

}  // namespace

bool is_flat_file(const Value& top) {
  return has_statistic_lists(top) &&
         std::ranges::none_of(*top.as<Value::Fields>(), has_statistic_lists, &Value::Field::value);
}

Checkpoint read_flat_file(const Folder& folder, const std::string& name, const Value& top) {
  check_has_statistics(folder.file(name), "actions", top);
  Checkpoint found{.file = name,
                   .keys = {{"actions", top}},
                   .usual = {{"state", {Value::List{}}}},
                   .unsaid = unsaid_scaling(),
                   .role_keys = {{Role::kActions, "actions"}}};
  if (const Value mask = mask_in(top); is_on(mask)) found.said = {{"mask", mask}};
  return found;
}

bool is_openvla_checkpoint(const Value& top) {
  const auto* datasets = datasets_in(top).as<Value::Fields>();
  const auto has_actions = [](const Value::Field& dataset) {
    return has_statistic_lists(member(dataset.value, "action"));
  };
  return datasets != nullptr && !datasets->empty() && std::ranges::all_of(*datasets, has_actions);
}

Checkpoint read_openvla_checkpoint(const Folder& folder, const std::string& name, const Value& top,
                                   const Request& request) {
  const Value& datasets = datasets_in(top);
  const std::string file = folder.file(name);
  const std::string choice =
      chosen(file, field_names(*datasets.as<Value::Fields>()), "dataset", request.embodiment);
  Checkpoint found{.file = name, .role_keys = {{Role::kActions, "action"}}, .embodiment = choice};
  for (const auto& [key, fields] : fields_under(datasets, choice)) {
    if (fields.as<Value::Fields>() == nullptr) continue;
    check_has_statistics(file, host::message(choice, "/", key), fields);
    found.keys.push_back({key, fields});
    if ((key == "proprio" || key == "state") && is_of_a_state(fields))
      found.role_keys[Role::kState] = key;
  }
  const Value mask = mask_in(datasets.at(choice).at("action"));
  found.said = {{"mask", mask}};
  found.usual = {
      {"mode", text("quantile")},
      {"convention", text("openvla")},
      {"state", found.role_keys.contains(Role::kState) ? Value{} : Value{Value::List{}}}};
  if (is_of_another_tool(datasets.at(choice), mask)) found.unsaid = unsaid_scaling();
  return found;
}

}  // namespace stepform::formats
