// A stored format. docs/files.md describes the fields.

#include <algorithm>
#include <cmath>

#include "host/layout/record.hpp"
#include "host/recipe/fields.hpp"
#include "host/recipe/members.hpp"

namespace stepform {
namespace {

using host::fail;
using host::MixtureRecord;
using host::read;
using host::read_field;
using host::required;
using host::write;

constexpr std::array kFunctions{"prepare", "starts"};
constexpr std::array kFormats{"openpi", "lerobot", "gr00t", "gr00t_n16"};

const Value::List& list_at(const Value& fields, std::string_view name) {
  const auto* list = fields.at(name).as<Value::List>();
  if (list == nullptr) host::wrong_type(name, "be a list", fields.at(name));
  return *list;
}

std::vector<double> numbers_at(const Value& fields, std::string_view name) {
  std::vector<double> numbers;
  for (const Value& item : list_at(fields, name)) read(item, name, numbers.emplace_back());
  return numbers;
}

template <class Item, class Write>
Value list_of(const std::vector<Item>& items, const Write& write_item) {
  Value::List list(items.size());
  std::ranges::transform(items, list.begin(), write_item);
  return {std::move(list)};
}

Column read_column(const Value& fields) {
  Column column{required<std::string>(fields, "name"),
                required<std::vector<std::int64_t>>(fields, "shape"),
                required<std::vector<std::string>>(fields, "dimension_names")};
  if (column.width() > kMaxWidth) {
    fail("column '", column.name, "' has more than ", kMaxWidth, " values");
  }
  if (std::ranges::any_of(column.shape, [](std::int64_t extent) { return extent < 0; })) {
    fail("column '", column.name, "' cannot have shape ", to_string(fields.at("shape")));
  }
  if (const auto names = std::ssize(column.dimension_names);
      names != 0 && names != column.width()) {
    fail("column '", column.name, "' has ", column.width(), " values, but names for ", names);
  }
  if (const Value& feature = fields.at("feature"); !feature.is_null()) {
    column.feature = {required<std::string>(feature, "dtype"), list_at(feature, "shape")};
  }
  return column;
}

Value write_column(const Column& column) {
  Value feature;
  if (column.feature) {
    feature = {
        Value::Fields{{"dtype", {column.feature->dtype}}, {"shape", {column.feature->shape}}}};
  }
  return {Value::Fields{{"name", {column.name}},
                        {"shape", write(column.shape)},
                        {"dimension_names", write(column.dimension_names)},
                        {"feature", feature}}};
}

Group read_group(const Value& fields) {
  const auto role = required<std::string>(fields, "role");
  if (role != "actions" && role != "state") {
    host::wrong_type("role", "be actions or state", fields.at("role"));
  }
  Group group{role == "state" ? Role::kState : Role::kActions,
              required<std::string>(fields, "name"), required<std::string>(fields, "column"),
              required<std::int64_t>(fields, "start"), required<std::int64_t>(fields, "end")};
  read_field(fields, "is_pose", group.is_pose);
  read_field(fields, "is_absolute", group.is_absolute);
  return group;
}

Value write_group(const Group& group) {
  return {Value::Fields{{"role", {std::string(host::name_of(group.role))}},
                        {"name", {group.name}},
                        {"column", {group.column}},
                        {"start", {group.start}},
                        {"end", {group.end}},
                        {"is_pose", {group.is_pose}},
                        {"is_absolute", {group.is_absolute}}}};
}

void read_rates(const Value& fields, Layout& layout) {
  const auto add = [&](const Value& value, std::string_view name, double& rate) {
    read(value, name, rate);
    if (!(rate > 0 && rate < HUGE_VAL)) host::wrong_type(name, "be positive and finite", value);
    layout.fps_is_integer = layout.fps_is_integer || value.as<std::int64_t>() != nullptr;
  };
  if (const Value* fps = fields.find("fps"); fps != nullptr && !fps->is_null()) {
    add(*fps, "fps", layout.fps.emplace());
  }
  if (fields.find("pooled_fps") != nullptr) {
    for (const Value& fps : list_at(fields, "pooled_fps")) {
      add(fps, "pooled_fps", layout.pooled_fps.emplace_back());
    }
  }
  read_field(fields, "fps_is_measured", layout.fps_is_measured);
}

MixtureRecord read_mixture(const Value& fields) {
  MixtureRecord mixture{required<std::vector<std::string>>(fields, "sources"),
                        numbers_at(fields, "weights")};
  if (fields.find("columns") == nullptr) return mixture;
  for (const Value& own : list_at(fields, "columns")) {
    ColumnSpec& columns = mixture.columns.emplace_back();
    read_field(own, "actions", columns.actions);
    read_field(own, "state", columns.state);
  }
  return mixture;
}

Value write_mixture(const MixtureRecord& mixture) {
  Value::Fields fields{{"sources", write(mixture.sources)}, {"weights", write(mixture.weights)}};
  const auto write_names = [](const ColumnSpec& own) {
    return Value{Value::Fields{{"actions", write(own.actions)}, {"state", write(own.state)}}};
  };
  if (!mixture.columns.empty())
    fields.emplace_back("columns", list_of(mixture.columns, write_names));
  return {std::move(fields)};
}

void read_functions(const Value& fields, host::Record& record) {
  for (const char* function : kFunctions) {
    if (const auto name = required<std::optional<std::string>>(fields, function)) {
      record.functions[function] = *name;
    }
  }
  const Value& outputs = fields.at("function_outputs");
  if (outputs.as<Value::Fields>() == nullptr) {
    host::wrong_type("function_outputs", "have names", outputs);
  }
  for (const auto& field : *outputs.as<Value::Fields>()) {
    record.function_outputs[field.name] = numbers_at(outputs, field.name);
  }
}

}  // namespace

Layout Layout::from_value(const Value& value) {
  Layout layout;
  for (const Role role : host::kRoles) {
    for (const Value& column : list_at(value, host::name_of(role))) {
      layout.columns(role).push_back(read_column(column));
    }
  }
  layout.available = required<std::vector<std::string>>(value, "available");
  for (const Value& group : list_at(value, "groups")) layout.groups.push_back(read_group(group));
  layout.groups_problem = required<std::string>(value, "groups_problem");
  read_rates(value, layout);
  return layout;
}

Value Layout::to_value() const {
  const auto write_rate = [&](double rate) { return host::declared_rate(*this, rate); };
  return {Value::Fields{{"actions", list_of(actions, write_column)},
                        {"state", list_of(state, write_column)},
                        {"available", write(available)},
                        {"groups", list_of(groups, write_group)},
                        {"groups_problem", {groups_problem}},
                        {"fps", fps ? write_rate(*fps) : Value{}},
                        {"pooled_fps", list_of(pooled_fps, write_rate)},
                        {"fps_is_measured", {fps_is_measured}}}};
}

namespace host {

Value declared_rate(const Layout& layout, double rate) {
  const bool is_whole =
      layout.fps_is_integer && rate == std::floor(rate) && std::abs(rate) < 0x1p53;
  return is_whole ? Value{static_cast<std::int64_t>(rate)} : Value{rate};
}

Record Record::of(const Recipe& recipe) {
  const Value fields{recipe.provenance};
  Record record{recipe.options,
                Layout::from_value(fields.at("layout")),
                {{Role::kActions, recipe.actions.width}, {Role::kState, recipe.state.width}},
                recipe.frames};
  const auto* format = fields.at("format").as<std::string>();
  if (format == nullptr || std::ranges::count(kFormats, *format) == 0) {
    fail("format must be one of ", joined(kFormats), ", not ", to_string(fields.at("format")));
  }
  record.format = *format;
  read_functions(fields, record);
  record.embodiment = required<std::optional<std::string>>(fields, "embodiment");
  if (!fields.at("mixture").is_null()) record.mixture = read_mixture(fields.at("mixture"));
  record.is_of_frames = required<bool>(fields, "is_of_frames");
  record.prepare_changes_values = recipe.prepare_changes_values;
  record.prepare_changes_rate = !recipe.fps && record.layout.fps;
  return record;
}

Recipe Record::to_recipe() const {
  Value::Fields fields{{"format", {format}}, {"embodiment", write(embodiment)}};
  for (const char* function : kFunctions) {
    const auto name = functions.find(function);
    fields.emplace_back(function, name == functions.end() ? Value{} : Value{name->second});
  }
  Value::Fields outputs;
  for (const auto& [name, numbers] : function_outputs) outputs.emplace_back(name, write(numbers));
  fields.emplace_back("function_outputs", Value{std::move(outputs)});
  fields.emplace_back("mixture", mixture ? write_mixture(*mixture) : Value{});
  fields.emplace_back("is_of_frames", Value{is_of_frames});
  fields.emplace_back("layout", layout.to_value());
  return {.options = options,
          .actions = {widths.at(Role::kActions), names(Role::kActions)},
          .state = {widths.at(Role::kState), names(Role::kState)},
          .fps = fps(),
          .frames = frames,
          .prepare_changes_values = prepare_changes_values,
          .provenance = std::move(fields)};
}

std::optional<double> Record::fps() const {
  if (prepare_changes_rate) return std::nullopt;
  return options.fps ? options.fps : layout.fps;
}

std::vector<std::string> Record::names(Role role) const {
  std::vector<std::string> all;
  for (const Column& column : layout.columns(role)) {
    if (column.dimension_names.empty()) all.push_back(column.name);
    all.insert(all.end(), column.dimension_names.begin(), column.dimension_names.end());
  }
  if (std::ssize(all) != layout.width(role)) all.clear();
  return all;
}

bool Record::is_of_a_source(const Layout& data) const {
  const ColumnSpec own = data.names();
  return mixture && (own == layout.names() || std::ranges::count(mixture->columns, own) > 0);
}

}  // namespace host
}  // namespace stepform
