#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_arguments.hpp"
#include "host/message.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/codec.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;

using OpList = std::vector<std::int64_t>;

/// One role of a recipe.
struct ModuleTrack {
  Normalizer normalizer;
  Delta step;
  std::string description{};
  bool per_timestamp = false;
  std::int64_t horizon = 0;
  OpList history{};
  std::int64_t width = 0;  ///< The model's dimensions.
  std::int64_t stored_width = 0;
  std::int64_t state_width = 0;
  OpList widths{};  ///< Of a model's row, without padding and with it.
  OpList slots{};

  /// The ops know no slots. They pad with one zero, and each column of the row is then picked.
  std::int64_t op_width() const { return slots.empty() ? widths.back() : width + 1; }

  OpList picks() const {
    OpList columns(slots.empty() ? 0 : widths.back(), width);
    for (std::int64_t d = 0; d < std::ssize(slots); ++d) columns[slots[d]] = d;
    return columns;
  }
};

/// Throws what the codec would for a state that there is not, or that has no `inverse`.
ModuleTrack module_track(const Codec& codec, Role role, bool inverse) {
  const Recipe& recipe = codec.recipe();
  const TrackOptions own = recipe.options.track(role);
  const std::int64_t width = recipe.fitted(role).width;
  const std::int64_t padded = codec.encoded_shape(role, {0, 1, codec.stored_width(role)})[-1];
  if (inverse) codec.decoded_shape(role, {0, 1, padded});
  const auto name = [](auto choice) { return host::names_of(choice)[static_cast<int>(choice)]; };
  return {.normalizer = recipe.normalizer(role),
          .step = recipe.options.parts(role),
          .description = host::message("mode='", name(own.mode.value_or(Scaling::kIdentity)),
                                       "', convention='", name(recipe.options.convention), "'"),
          .per_timestamp = own.per_timestamp,
          .horizon = recipe.options.window.horizon,
          .history = recipe.options.window.state_steps,
          .width = width,
          .stored_width = codec.stored_width(role),
          .state_width = codec.stored_width(Role::kState),
          .widths = {padded_width(width, own.slots), padded},
          .slots = own.slots};
}

/// The relative step to `width` of the model's columns: a plan's codes, or else plain deltas'
/// columns. Both are empty if it changes nothing.
std::pair<OpList, OpList> step_for_ops(const Delta& step, std::int64_t width,
                                       std::int64_t state_width) {
  const std::int64_t stored = stored_width(step, width);
  if (step.is_plain()) return {{}, delta_columns(step, stored, state_width)};
  model_width(step, stored, state_width);  // It refuses columns that overlap.
  return {to_codes(step), {}};
}

/// The `used_width`, and the `step_for_ops` to that.
std::tuple<std::int64_t, OpList, OpList> decoding_for_ops(const Normalizer& normalizer,
                                                          const Delta& step,
                                                          std::optional<std::int64_t> asked,
                                                          std::int64_t given,
                                                          std::int64_t state_width) {
  const std::int64_t width = used_width(normalizer, &step, asked, given);
  auto [codes, columns] = step_for_ops(step, width, state_width);
  return {width, std::move(codes), std::move(columns)};
}

/// How many more columns the model sees than are stored, whatever the width is.
std::int64_t added_columns(const std::optional<OpList>& codes) {
  constexpr std::int64_t kAmple = 4 * kMaxWidth;
  return codes ? kAmple - stored_width(from_codes(*codes), kAmple) : 0;
}

/// Of an absolute pose whose inverse converts a rotation.
OpList conversion_codes(std::uint8_t source, std::uint8_t target, bool degrees) {
  const Pose pose{.rotation = static_cast<Rotation>(target),
                  .to = static_cast<Rotation>(source),
                  .frame = PoseFrame::kAbsolute,
                  .degrees = degrees};
  return to_codes({.poses = {pose}});
}

Array with_bits(const Array& table, const Dims& shape) {
  return {table.view().dtype == DType::kFloat64 ? DType::kInt64 : DType::kInt32, shape};
}

/// A copy of a table, as integers.
Array table_bits(const Array& table) {
  Array bits = with_bits(table, table.shape());
  std::memcpy(bits.data<void>(), table.data<void>(),
              table.view().size() * size_of(table.view().dtype));
  return bits;
}

/// The last cell of each plane of a table, as integers.
Array last_cell_bits(const Array& table) {
  const std::int64_t planes = table.shape()[0];
  const std::int64_t size = size_of(table.view().dtype);
  const std::int64_t plane_bytes = table.view().size() / planes * size;
  Array bits = with_bits(table, {planes});
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    std::memcpy(bits.data<char>() + plane * size,
                table.data<char>() + (plane + 1) * plane_bytes - size, size);
  }
  return bits;
}

/// A module's buffers, whose names and layout are a stored format. For each precision they are the
/// table for data with steps, that for data without, and the inverse's cell for a model's padding.
std::vector<std::pair<std::string, nb::object>> module_tables(const Normalizer& normalizer,
                                                              bool inverse) {
  const Direction direction = inverse ? Direction::kUnnormalize : Direction::kNormalize;
  const std::int64_t width = normalizer.width();
  std::vector<std::pair<std::string, nb::object>> buffers;
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const auto add = [&](const char* name, const Array& bits) {
      buffers.emplace_back(host::message(name, 8 * size_of(dtype)), to_python(bits));
    };
    const bool lacks_pooled = !normalizer.has_pooled_fields();
    add("steps", table_bits(normalizer.table(direction, true, width, dtype)));
    add("pooled", table_bits(normalizer.table(direction, lacks_pooled, width, dtype)));
    if (inverse)
      add("padding", last_cell_bits(normalizer.table(direction, true, width + 1, dtype)));
  }
  return buffers;
}

void bind_module_track(nb::module_& module) {
  const auto create = [](ModuleTrack* self, const Codec& codec, std::string_view role,
                         bool inverse) {
    new (self)
        ModuleTrack(module_track(codec, role == "state" ? Role::kState : Role::kActions, inverse));
  };
  nb::class_<ModuleTrack>(module, "ModuleTrack")
      .def("__init__", create, "codec"_a, "role"_a, "inverse"_a)
      .def("__repr__", [](const ModuleTrack& self) { return self.description; })
      .def_ro("normalizer", &ModuleTrack::normalizer)
      .def_ro("step", &ModuleTrack::step)
      .def_ro("per_timestamp", &ModuleTrack::per_timestamp)
      .def_ro("horizon", &ModuleTrack::horizon)
      .def_ro("history", &ModuleTrack::history)
      .def_ro("width", &ModuleTrack::width)
      .def_ro("stored_width", &ModuleTrack::stored_width)
      .def_ro("state_width", &ModuleTrack::state_width)
      .def_ro("widths", &ModuleTrack::widths)
      .def_ro("slots", &ModuleTrack::slots)
      .def_prop_ro("op_width", &ModuleTrack::op_width)
      .def_prop_ro("picks", &ModuleTrack::picks);
}

}  // namespace

std::int64_t used_width(const Normalizer& normalizer, const Delta* delta,
                        std::optional<std::int64_t> asked, std::int64_t given) {
  if (!asked)
    return delta == nullptr || delta->is_plain() ? given : std::min(given, normalizer.width());
  if (*asked < 1 || *asked > given) {
    host::fail("width must be from 1 to the data's ", given, ", not ", *asked);
  }
  return *asked;
}

void bind_torch_arguments(nb::module_& module) {
  bind_module_track(module);
  module.def("module_tables", &module_tables);
  module.def("step_for_ops", &step_for_ops, "step"_a, "width"_a, "state_width"_a = kMaxWidth);
  module.def("decoding", &decoding_for_ops, "normalizer"_a, "step"_a, "asked"_a.none(), "given"_a,
             "state_width"_a);
  module.def("added_columns", &added_columns, "codes"_a.none());
  module.def("conversion_codes", &conversion_codes);
}

}  // namespace stepform::python
