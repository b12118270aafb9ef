// The one table of a recipe's options. Keywords, flags, the file's fields and the manual follow it.

#include <algorithm>
#include <cmath>

#include "host/recipe/checksum.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace {

using host::read;
using host::read_field;
using host::write;

// Options that are not one field each, or whose empty list is written as a null.
template <class Options>
struct DeltaDimensions {
  Options& options;
};
template <class Options>
struct SincosSpans {
  Options& options;
};
template <class Parts>
struct PosesAndAngles {
  Parts& parts;
};
template <class List>
struct OrNone {
  List& list;
};

template <class List>
OrNone<List> or_none(List& list) {
  return {list};
}

template <class Parts>
PosesAndAngles<Parts> poses_and_angles(Parts& parts) {
  return {parts};
}

/// Calls `row(info, field)` for each option. A `state_` twin is the same row on the other track.
template <class Options, class Row>
void for_each_option(Options& o, const Row& row) {
  row({"actions", "columns", "names", "`action` or `actions`",
       "The column of the actions, or several columns, groups or dimensions to lay side by side."},
      o.actions.columns);
  row({"state", "columns", "names", "`observation.state` or `state`",
       "The same for the state. An empty list reads none."},
      o.state.columns);

  row({"horizon", "chunk", "integer", "1", "The steps in a chunk."}, o.window.horizon);
  row({"first_step", "chunk", "integer", "0",
       "Where the chunk starts, counted from its frame. Negative looks back."},
      o.window.first_step);
  row({"stride", "chunk", "integer", "1", "The frames from one step to the next."},
      o.window.stride);
  row({"hold_window", "chunk", "integer", "1",
       "Hold every Nth action for N frames, as game logs need."},
      o.window.hold_window);
  row({"delta", "chunk", "dimensions", "none",
       "The dimensions that subtract the state, by place or by name."},
      DeltaDimensions<Options>{o});
  row({"state_index", "chunk", "columns", "that of its name, else its own",
       "For each action dimension, the state column that it subtracts."},
      or_none(o.delta.state_index));
  row({"relative", "chunk", "relative", "none",
       "Poses and angles, which a subtraction gets wrong."},
      poses_and_angles(o.delta));
  row({"state_steps", "chunk", "offsets", "none",
       "A history of states, as offsets from the frame. Positive ones lie ahead."},
      or_none(o.window.state_steps));
  row({"state_delta", "chunk", "flags", "none",
       "Dimensions of the history that subtract the present state."},
      or_none(o.state_relative.dimensions));
  row({"state_relative", "chunk", "relative", "none",
       "Poses and angles of the history, relative to the present state."},
      poses_and_angles(o.state_relative));
  row({"state_sincos", "chunk", "spans", "none",
       "Angles of the state that become their sines and cosines, by place or by name."},
      SincosSpans<Options>{o});
  row({"fps", "chunk", "number", "the data's",
       "Resample every source to this rate, taking the nearest frame."},
      o.fps);
  row({"interpolate", "chunk", "flags", "none", "Action columns that `fps` interpolates."},
      or_none(o.interpolate));
  row({"state_interpolate", "chunk", "flags", "none", "The same for the state."},
      or_none(o.state_interpolate));
  row({"summed", "chunk", "flags", "none",
       "Action columns of increments, which `fps`, `stride` and `hold_window` add up."},
      or_none(o.summed));
  row({"edge", "chunk", "choice", "`repeat`",
       "What the statistics count where a chunk runs past its episode: every step (`repeat`), none "
       "of that chunk (`drop`), or the steps inside (`mask`)."},
      o.edge);

  row({"mode", "scaling", "choice", "`mean_std`",
       "Scale by the mean and std, or map a range to -1 and 1: that of two quantiles (`quantile`), "
       "or the whole (`min_max`). `identity` leaves values as they are. None, which `stats` "
       "records if it is not told, trains as `mean_std` and is not served."},
      o.actions.mode);
  row({"convention", "scaling", "choice", "`openpi`",
       "Whose formula to use. They differ in their epsilons and bounds."},
      o.convention);
  row({"per_timestamp", "scaling", "switch", "off",
       "Give each step of the actions its own statistics."},
      o.actions.per_timestamp);
  row({"quantiles", "scaling", "quantiles", "0.01, 0.99", "The range of mode `quantile`."},
      o.actions.quantiles);
  row({"clip", "scaling", "number", "none", "Bound normalized values to this magnitude."},
      o.actions.clip);
  row({"min_spread", "scaling", "number", "none",
       "A dimension or step that varies less than this normalizes to 0."},
      o.actions.min_spread);
  row({"pad_to", "scaling", "integer", "none",
       "Widen the actions and the state with zeros, after normalizing."},
      o.actions.pad_to);
  row({"slots", "scaling", "columns", "its own",
       "The padded row's column for each of the model's dimensions."},
      or_none(o.actions.slots));
  row({"mask", "scaling", "flags", "all",
       "The action dimensions that are normalized. The others pass unchanged."},
      o.actions.mask);
  row({"mean_std_on", "scaling", "flags", "none",
       "Action dimensions that take `mean_std`, whatever the mode is."},
      o.actions.mean_std_on);
  row({"binary", "scaling", "flags", "none",
       "Action columns that are 1 above 0.5 and else 0, in both directions, and not scaled."},
      o.actions.binary);
  row({"clip_output", "scaling", "number", "none",
       "Bound the model's output to this magnitude, before it is decoded."},
      o.actions.clip_output);
  row({"eps", "scaling", "number", "the convention's",
       "What is added to a spread before dividing by it."},
      o.eps);
  row({"tokens", "scaling", "tokenizer", "none",
       "Also give the normalized actions as ids: `openpi`'s or `openvla`'s bins, or FAST's."},
      o.actions.tokens);

  constexpr const char* kInherited = "the actions'";
  row({"state_mode", "scaling", "choice", kInherited, "The state's own mode."}, o.state.mode);
  row({"state_quantiles", "scaling", "quantiles", kInherited, "The state's own range."},
      o.state.quantiles);
  row({"state_clip", "scaling", "number", kInherited, "The state's own bound. Infinity is none."},
      o.state.clip);
  row({"state_min_spread", "scaling", "number", kInherited, "The state's own least spread."},
      o.state.min_spread);
  row({"state_pad_to", "scaling", "integer", kInherited,
       "The state's own padded width. 1 pads nothing."},
      o.state.pad_to);
  row({"state_slots", "scaling", "columns", "its own", "As `slots`, for the state."},
      or_none(o.state.slots));
  row({"state_mask", "scaling", "flags", "all", "As `mask`, for the state."}, o.state.mask);
  row({"state_mean_std_on", "scaling", "flags", "none",
       "As `mean_std_on`, for the state, where `clip` does not bound them."},
      o.state.mean_std_on);
  row({"state_binary", "scaling", "flags", "none", "As `binary`, for the state."}, o.state.binary);
  row({"state_clip_output", "scaling", "number", "none",
       "As `clip_output`, for a state that is decoded."},
      o.state.clip_output);
  row({"state_tokens", "scaling", "tokenizer", "none", "As `tokens`, for the state."},
      o.state.tokens);

  row({"accept", "accept", "causes", "none", "Causes of refusal to overrule."}, o.accept);
}

template <class List>
void read(const Value& value, std::string_view name, OrNone<List> field) {
  read(value, name, field.list);
}

template <class List>
Value write(OrNone<List> field) {
  return host::write_unless_empty(field.list);
}

void read(const Value& value, std::string_view name, DeltaDimensions<RecipeOptions> field) {
  field.options.delta_names.clear();
  field.options.delta.dimensions.clear();
  const auto* list = value.as<Value::List>();
  const Value& first = list == nullptr || list->empty() ? value : list->front();
  if (first.as<std::string>() != nullptr) return read(value, name, field.options.delta_names);
  read(value, name, field.options.delta.dimensions);
}

Value write(DeltaDimensions<const RecipeOptions> field) {
  const RecipeOptions& options = field.options;
  return options.delta_names.empty() ? host::write_unless_empty(options.delta.dimensions)
                                     : write(options.delta_names);
}

void read(const Value& value, std::string_view name, SincosSpans<RecipeOptions> field) {
  std::vector<Sincos>& spans = field.options.state_relative.sincos;
  spans.clear();
  field.options.sincos_names.clear();
  const auto* list = value.as<Value::List>();
  if (list == nullptr || list->empty() || list->front().as<std::string>() != nullptr)
    return read(value, name, field.options.sincos_names);
  for (const Value& item : *list) {
    const auto* pair = item.as<Value::List>();
    if (pair == nullptr || pair->size() != 2)
      host::wrong_type(name, "hold names, or pairs (at, count)", value);
    read(pair->front(), name, spans.emplace_back().at);
    read(pair->back(), name, spans.back().count);
  }
  std::ranges::sort(spans, {}, &Sincos::at);
}

Value write(SincosSpans<const RecipeOptions> field) {
  std::vector<std::array<std::int64_t, 2>> spans;
  spans.reserve(field.options.state_relative.sincos.size());
  for (const Sincos& span : field.options.state_relative.sincos)
    spans.push_back({span.at, span.count});
  return spans.empty() ? host::write_unless_empty(field.options.sincos_names) : write(spans);
}

/// Refuses a pose or an angle that has a field other than the `known` ones.
void check_settings(const Value& item, std::initializer_list<std::string_view> known) {
  for (const auto& field : *item.as<Value::Fields>()) {
    if (field.name == "kind" || std::ranges::count(known, field.name) > 0) continue;
    host::fail<DTypeError>("a ", to_string(item.at("kind")), " has no '", field.name, "'");
  }
}

Pose pose_in(const Value& item) {
  check_settings(item, {"at", "rotation", "to", "frame", "state_at", "state_rotation", "degrees"});
  Pose pose;
  read(item.at("at"), "at", pose.at);
  read(item.at("rotation"), "rotation", pose.rotation);
  read_field(item, "to", pose.to);
  read_field(item, "frame", pose.frame);
  read_field(item, "state_at", pose.state_at);
  read_field(item, "state_rotation", pose.state_rotation);
  read_field(item, "degrees", pose.degrees);
  return pose;
}

Angle angle_in(const Value& item) {
  check_settings(item, {"at", "period", "state_at"});
  Angle angle;
  read(item.at("at"), "at", angle.at);
  read_field(item, "period", angle.period);
  read_field(item, "state_at", angle.state_at);
  return angle;
}

/// A single one may stand for a list.
void read(const Value& value, std::string_view name, PosesAndAngles<Delta> field) {
  field.parts.poses.clear();
  field.parts.angles.clear();
  if (value.is_null()) return;
  const auto* list = value.as<Value::List>();
  for (const Value& item : list == nullptr ? Value::List{value} : *list) {
    std::string kind;
    read_field(item, "kind", kind);
    if (kind == "pose") {
      field.parts.poses.push_back(pose_in(item));
    } else if (kind == "angle") {
      field.parts.angles.push_back(angle_in(item));
    } else {
      host::wrong_type(name, "hold Pose and Angle", kind.empty() ? item : item.at("kind"));
    }
  }
  std::ranges::sort(field.parts.poses, {}, &Pose::at);
  std::ranges::sort(field.parts.angles, {}, &Angle::at);
}

/// By column, and with every default written out.
Value write(PosesAndAngles<const Delta> field) {
  Value::List items;
  for (const Pose& pose : field.parts.poses) {
    items.push_back({Value::Fields{
        {"kind", {std::string("pose")}},
        {"at", {pose.at}},
        {"rotation", write(pose.rotation)},
        {"to", write(pose.to.value_or(pose.rotation))},
        {"frame", write(pose.frame)},
        {"state_at", {pose.state_at.value_or(pose.at)}},
        {"state_rotation", write(pose.state_rotation.value_or(pose.rotation))},
        {"degrees", {pose.degrees}},
    }});
  }
  for (const Angle& angle : field.parts.angles) {
    items.push_back({Value::Fields{
        {"kind", {std::string("angle")}},
        {"at", {angle.at}},
        {"period", {angle.period}},
        {"state_at", {angle.state_at.value_or(angle.at)}},
    }});
  }
  std::ranges::sort(items, {}, [](const Value& item) { return *item.at("at").as<std::int64_t>(); });
  return {std::move(items)};
}

template <class T>
std::vector<std::string> choices_of(const T& field) {
  if constexpr (host::Choice<T>) {
    const auto names = host::names_of(field);
    return {names.begin(), names.end()};
  } else if constexpr (requires { field.has_value(); }) {
    return choices_of(typename T::value_type{});
  } else {
    return {};
  }
}

/// Copies an option that a `Value` would not carry well, if it is one: there every `state_at` is
/// written out, and a FAST tokenizer takes milliseconds to read.
bool copy_directly(std::string_view name, const RecipeOptions& from, RecipeOptions& to) {
  if (name == "relative" || name == "state_relative") {
    const auto parts = name == "relative" ? &RecipeOptions::delta : &RecipeOptions::state_relative;
    (to.*parts).poses = (from.*parts).poses;
    (to.*parts).angles = (from.*parts).angles;
    return true;
  }
  if (name != "tokens" && name != "state_tokens") return false;
  const auto track = name == "tokens" ? &RecipeOptions::actions : &RecipeOptions::state;
  (to.*track).tokens = (from.*track).tokens;
  return true;
}

/// All but the tokenizers and what is accepted.
std::string compared_bytes(const RecipeOptions& options) {
  std::string bytes;
  for_each_option(options, [&](const OptionInfo& info, const auto& field) {
    const std::string_view kind = info.kind;
    if (kind != "tokenizer" && kind != "causes") bytes += host::canonical(write(field));
  });
  return bytes;
}

}  // namespace

std::vector<OptionInfo> option_table() {
  std::vector<OptionInfo> table;
  const RecipeOptions usual;
  for_each_option(usual, [&](OptionInfo info, const auto& field) {
    info.choices = choices_of(field);
    table.push_back(std::move(info));
  });
  return table;
}

RecipeOptions RecipeOptions::from_value(const Value& value) { return host::changed({}, value); }

Value RecipeOptions::to_value() const {
  Value::Fields fields;
  for_each_option(*this, [&](const OptionInfo& info, const auto& field) {
    fields.emplace_back(info.name, write(field));
  });
  return {std::move(fields)};
}

host::OptionNames host::options_in(std::string_view group) {
  OptionNames names;
  for (const OptionInfo& info : option_table()) {
    if (info.group == group) names.emplace_back(info.name);
  }
  return names;
}

Value host::option_value(const RecipeOptions& options, std::string_view name) {
  std::optional<Value> value;
  for_each_option(options, [&](const OptionInfo& info, const auto& field) {
    if (info.name == name) value = write(field);
  });
  if (!value) fail("there is no option '", name, "'");
  return std::move(*value);
}

RecipeOptions host::changed(RecipeOptions options, const Value& fields) {
  if (fields.as<Value::Fields>() == nullptr) wrong_type("options", "have names", fields);
  for_each_option(options, [&](const OptionInfo& info, auto&& field) {
    if (const Value* given = fields.find(info.name)) read(*given, info.name, field);
  });
  const Value* history = fields.find("state_steps");
  if (history != nullptr && !history->is_null() && options.window.state_steps.empty()) {
    fail("state_steps must not be empty: None gives the frame's own state");
  }
  // JSON has no infinity.
  for (auto* bound :
       {&options.actions.clip, &options.actions.clip_output, &options.state.clip_output}) {
    if (*bound == HUGE_VAL) bound->reset();
  }
  if (options.state.clip == HUGE_VAL) options.state.clip = kNoClip;
  std::ranges::sort(options.accept);
  options.accept.erase(std::ranges::unique(options.accept).begin(), options.accept.end());
  options.check();
  return options;
}

RecipeOptions host::taking(RecipeOptions options, const RecipeOptions& other,
                           const OptionNames& names) {
  Value::Fields fields;
  for (const std::string& name : names) {
    if (!copy_directly(name, other, options)) fields.emplace_back(name, option_value(other, name));
  }
  return changed(std::move(options), {std::move(fields)});
}

bool host::are_equal(const RecipeOptions& first, const RecipeOptions& second) {
  return compared_bytes(first) == compared_bytes(second) &&
         first.actions.tokens == second.actions.tokens && first.state.tokens == second.state.tokens;
}

std::size_t host::hash_of(const RecipeOptions& options) {
  return std::hash<std::string>{}(compared_bytes(options));
}

bool host::counts_places(const RecipeOptions& options) {
  constexpr std::array<std::string_view, 5> kByPlace{"dimensions", "flags", "columns", "relative",
                                                     "spans"};
  return std::ranges::any_of(option_table(), [&](const OptionInfo& info) {
    if (std::ranges::count(kByPlace, info.kind) == 0) return false;
    const Value value = option_value(options, info.name);
    return !value.is_null() && !value.as<Value::List>()->empty();
  });
}

}  // namespace stepform
