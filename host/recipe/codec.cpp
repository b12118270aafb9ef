#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "host/message.hpp"
#include "host/recipe/preset_names.hpp"
#include "host/rules/fitted.hpp"
#include "kernels/cell.hpp"
#include "kernels/layout.hpp"
#include "kernels/matrix.hpp"
#include "stepform/codec.hpp"

namespace stepform {
namespace {

using host::fail;

constexpr double kAnyFinite = std::numeric_limits<double>::max();

Recipe servable(Recipe recipe) {
  recipe.options.check();
  if (!recipe.options.actions.mode) {
    fail<DataError>(
        "these statistics were made with neither --mode nor --for, so nothing says which of them "
        "the policy was trained with: give load_recipe the mode, or the policy (in C++, "
        "for_policy), which is one of ",
        host::preset_names());
  }
  if (recipe.prepare_changes_values) {
    refuse("prepare",
           "this recipe was fitted to values that `prepare` had changed, so it would encode the "
           "state and decode commands in those units, and not in the robot's",
           recipe.options.accept);
  }
  host::check_for_serving(recipe);
  return recipe;
}

/// With an axis of one element before its last.
template <class AnyView>
void add_step_axis(AnyView& view) {
  view.shape = {1, view.shape[0]};
  view.strides = {view.shape[1] * view.strides[0], view.strides[0]};
}

/// The element at `index` of the axis before the last.
ConstView select_step(const ConstView& view, std::int64_t index) {
  ConstView row = view;
  row.data = static_cast<const char*>(view.data) + index * view.strides[-2] * size_of(view.dtype);
  row.shape = Dims(view.shape.begin(), view.shape.end() - 1);
  row.strides = Dims(view.strides.begin(), view.strides.end() - 1);
  row.shape[-1] = view.shape[-1];
  row.strides[-1] = view.strides[-1];
  return row;
}

template <class T>
bool all_within(const T* values, std::int64_t count, double largest) {
  const auto bound = static_cast<T>(std::min<double>(largest, std::numeric_limits<T>::max()));
  int outside = 0;
#pragma omp simd reduction(| : outside)
  for (std::int64_t i = 0; i < count; ++i) outside |= !(std::fabs(values[i]) <= bound);
  return outside == 0;
}

/// Of the element that is `index`th in row-major order.
Dims place_of(std::int64_t index, const Dims& shape) {
  Dims place = dense_strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) place[axis] = index / place[axis] % shape[axis];
  return place;
}

/// The place and the value of the first element that is NaN or beyond `largest`.
std::optional<std::pair<Dims, double>> first_beyond(const ConstView& view, double largest) {
  const std::int64_t size = view.size();
  if (view.dtype >= DType::kFloat32 && view.is_dense() &&
      (view.dtype == DType::kFloat32
           ? all_within(static_cast<const float*>(view.data), size, largest)
           : all_within(static_cast<const double*>(view.data), size, largest))) {
    return std::nullopt;
  }
  const kernels::Matrix values = kernels::Matrix::of(view);
  const kernels::Layout rows(view, 0, view.rank() - 1);
  for (std::int64_t i = 0; i < size; ++i) {
    const std::int64_t offset = rows.offset(i / values.width) + values.offset(0, i % values.width);
    const auto value = kernels::load_as<double>(view.data, view.dtype, offset);
    if (std::fabs(value) <= largest) continue;
    return std::pair{place_of(i, view.shape), value};
  }
  return std::nullopt;
}

}  // namespace

Codec::Codec(Recipe recipe, const Context& context)
    : recipe_(servable(std::move(recipe))),
      context_(context),
      needs_state_(recipe_.options.parts(Role::kActions).reads_state()),
      actions_(prepare(Role::kActions)) {
  if (recipe_.state.width == 0) return;
  const Track& state = state_.emplace(prepare(Role::kState));
  const TrackOptions own = recipe_.options.track(Role::kState);
  if (state.largest == kAnyFinite || own.clip || recipe_.options.convention == Convention::kOpenvla)
    return;
  const std::vector<std::int64_t> columns = stored_columns(state.delta, state.stored_width);
  const std::vector<bool> as_stored =
      recipe_.options.scaled_as_stored(Role::kState, state.model_width);
  for (std::int64_t d = 0; d < state.model_width; ++d) {
    if (as_stored[d]) scaled_state_.emplace_back(columns[d], d);
  }
}

Codec::Track Codec::prepare(Role role) const {
  const RecipeOptions& options = recipe_.options;
  const TrackOptions own = options.track(role);
  const std::int64_t width = recipe_.fitted(role).width;
  const bool is_bounded = role == Role::kState && own.mode != Scaling::kIdentity &&
                          std::ranges::count(options.accept, "large_state") == 0;
  const Delta& delta = options.parts(role);
  const auto stored_width_of = [&](Role some) {
    return stepform::stored_width(options.parts(some), recipe_.fitted(some).width);
  };
  const char* slots = role == Role::kState ? "state_slots" : "slots";
  Track track{recipe_.normalizer(role),
              delta,
              own.slots,
              stored_width_of(role),
              width,
              padded_width(width, own.slots, own.pad_to.value_or(0), slots),
              padded_width(width, own.slots),
              is_bounded ? kLargestState : kAnyFinite,
              own.clip || own.binary || options.convention == Convention::kOpenvla ||
                  options.convention == Convention::kGr00tN15};
  const std::int64_t state_width = stored_width_of(Role::kState);
  role == Role::kState ? model_state_width(delta, state_width)
                       : model_width(delta, track.stored_width, state_width);

  // Calls on no chunks make every table, and check the statistics against the horizon.
  const std::int64_t steps = role == Role::kActions ? options.window.horizon : 1;
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const auto none = [&](const Dims& shape) {
      return View(nullptr, dtype, shape, context_.device);
    };
    std::optional<ConstView> state;
    if (delta.reads_state()) state = none({0, state_width});
    const View stored = none({0, steps, track.stored_width});
    const View encoded = none({0, steps, track.padded_width});
    track.normalizer.encode(stored, state, delta, encoded, 0, context_, own.slots);
    if (delta.sincos.empty())
      track.normalizer.decode(encoded, state, delta, stored, 0, context_, own.slots);
  }
  return track;
}

const Codec::Track& Codec::track(Role role) const {
  if (role == Role::kActions) return actions_;
  if (!state_) fail("this recipe has no state");
  return *state_;
}

std::int64_t Codec::stored_width(Role role) const {
  return role == Role::kActions || state_ ? track(role).stored_width : 0;
}

Dims Codec::without_padded_steps(Role role, Dims shape, std::int64_t step) const {
  if (role == Role::kState) return shape;
  const std::int64_t horizon = recipe_.options.window.horizon;
  if (step < 0 || step >= horizon) fail("step must be from 0 to ", horizon - 1, ", not ", step);
  if (horizon == 1 && shape.rank() == 2 && shape[0] > 1) {
    fail<DataError>("the horizon is 1, so shape ", shape,
                    " may be a batch, or one chunk with padding: give a batch a step axis, as [B, "
                    "1, width], or give the recipe its horizon");
  }
  if (shape.rank() > 1) {
    shape[-2] = std::min(shape[-2], horizon - step);
  } else if (recipe_.options.actions.per_timestamp) {
    fail("the actions must be chunks [..., steps, width], not of shape ", shape);
  }
  return shape;
}

Dims Codec::encoded_shape(Role role, const Dims& stored, std::int64_t step) const {
  const Track& own = track(role);
  if (stored.rank() == 0 || stored[-1] != own.stored_width) {
    fail(role == Role::kState ? "state has" : "the chunks have", " shape ", stored,
         ", but the robot's ", role == Role::kState ? "state has" : "actions have", " width ",
         own.stored_width, ": give what is recorded, not encoded or padded");
  }
  Dims shape = without_padded_steps(role, stored, step);
  shape[-1] = own.padded_width;
  return shape;
}

Dims Codec::decoded_shape(Role role, const Dims& y, std::int64_t step) const {
  const Track& own = track(role);
  if (role == Role::kState && (own.delta.reads_state() || !own.delta.sincos.empty())) {
    fail<DataError>(
        "this recipe's state cannot be decoded, since ",
        own.delta.reads_state() ? "it is relative to the present" : "it has sines and cosines");
  }
  if (y.rank() == 0 || y[-1] < own.least_width) {
    fail("y has shape ", y, ", but the ", role == Role::kState ? "state has" : "actions have",
         " width ", own.least_width);
  }
  const auto is_a_width = [&](std::int64_t size) {
    return size == own.least_width || size == own.padded_width;
  };
  const std::int64_t horizon = recipe_.options.window.horizon;
  if (role == Role::kActions && y.rank() > 1 && y[-1] == horizon && y[-2] > 1 &&
      is_a_width(y[-2]) && y[-2] != y[-1] && !is_a_width(y[-1])) {
    fail<DataError>("y has shape ", y,
                    ", as if its dimensions came before its steps: transpose it to [..., steps, "
                    "width], or give the recipe its pad_to");
  }
  if (role == Role::kActions && !is_a_width(y[-1]) && y[-1] % horizon == 0 &&
      is_a_width(y[-1] / horizon) && (y.rank() == 1 || y[-2] != horizon)) {
    fail<DataError>("y has shape ", y,
                    ", as if each chunk were one flat row: reshape it to [..., steps, width], or "
                    "give the recipe its pad_to");
  }
  Dims shape = without_padded_steps(role, y, step);
  shape[-1] = own.stored_width;
  return shape;
}

/// Only the number of axes tells a history from one state: its length may equal the horizon.
std::optional<ConstView> Codec::present_state(const ConstView* state, const Dims& chunks) const {
  if (!needs_state_) return std::nullopt;
  if (state == nullptr) fail("this recipe's actions are relative to the state: give the robot's");
  encoded_shape(Role::kState, state->shape);
  if (state->rank() == std::max(chunks.rank() - 1, 1)) return *state;

  const std::vector<std::int64_t>& history = recipe_.options.window.state_steps;
  if (history.empty() || state->rank() != chunks.rank() || state->rank() < 2 ||
      state->shape[-2] != std::ssize(history)) {
    fail<DataError>(
        "state has shape ", state->shape, ", but the chunks have shape ", chunks,
        ": for each chunk [steps, width], give one state [S]",
        history.empty() ? "" : host::message(" or a history [", history.size(), ", S]"));
  }
  const auto present = std::ranges::find(history, 0);
  if (present == history.end()) {
    fail(
        "the actions are relative to the present state, which state_steps leaves out: give that "
        "one state for each chunk, in place of the history");
  }
  return select_step(*state, present - history.begin());
}

std::optional<ConstView> Codec::base_of_history(const ConstView& state) const {
  if (!track(Role::kState).delta.reads_state()) return std::nullopt;
  const std::vector<std::int64_t>& history = recipe_.options.window.state_steps;
  if (history.empty()) return state;
  if (state.rank() < 2 || state.shape[-2] != std::ssize(history)) {
    fail<DataError>(
        "state has shape ", state.shape,
        ", but this recipe's history is relative to the present state: give it whole, as [..., ",
        history.size(), ", S]");
  }
  return select_step(state, std::ranges::find(history, 0) - history.begin());
}

/// `column` is the stored one.
void Codec::refuse_state(Dims place, std::int64_t column, double encoded) const {
  const std::vector<std::string>& names = recipe_.state.names;
  const std::string name = column < std::ssize(names) ? " (" + names[column] + ")" : "";
  place[-1] = column;
  refuse("large_state",
         host::message("state", place, name, " encodes to ", encoded,
                       ", far outside what the model was trained on: check its units, or set clip "
                       "or min_spread"),
         {});
}

/// The state that relative actions are added to must be one that `encode_state` takes.
void Codec::check_units(const ConstView& state) const {
  if (scaled_state_.empty()) return;
  const Track& own = track(Role::kState);
  const Array& cells =
      own.normalizer.table(Direction::kNormalize, true, own.model_width, DType::kFloat64);
  const kernels::Table table{cells.data<double>(), own.model_width, 0, false};
  const kernels::Matrix values = kernels::Matrix::of(state);
  const kernels::Layout rows(state, 0, state.rank() - 1);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    for (const auto& [column, dimension] : scaled_state_) {
      const std::int64_t offset = rows.offset(row) + values.offset(0, column);
      const double encoded =
          table.apply(kernels::load_as<double>(state.data, state.dtype, offset), 0, dimension);
      if (std::fabs(encoded) > own.largest)
        refuse_state(place_of(row * values.width, state.shape), column, encoded);
    }
  }
}

void Codec::run(Role role, Direction direction, ConstView input, const ConstView* state, View out,
                std::int64_t step, void* stream) const {
  const Track& own = track(role);
  const bool encodes = direction == Direction::kNormalize;
  const bool gives_commands = !encodes && role == Role::kActions;
  if (!encodes && !is_floating(input.dtype)) {
    fail<DataError>("y must hold a model's floating-point output, not ", input.dtype);
  }
  if (gives_commands && input.dtype < DType::kFloat32) {
    fail<DTypeError>("commands in ", input.dtype, " would be rounded: convert y to float32");
  }
  const Dims shape =
      encodes ? encoded_shape(role, input.shape, step) : decoded_shape(role, input.shape, step);
  if (out.shape != shape) fail("out must have shape ", shape, ", not ", out.shape);
  const auto present =
      role == Role::kActions ? present_state(state, input.shape) : base_of_history(input);

  View rows = out;
  if (input.rank() == 1) {
    add_step_axis(input);
    add_step_axis(rows);
  }
  input.shape[-2] = rows.shape[-2];
  const bool is_one_chunk = rows.size() <= rows.shape[-2] * rows.shape[-1];
  const Context context{context_.device, stream, is_one_chunk ? 1 : context_.threads};
  if (encodes) {
    own.normalizer.encode(input, present, own.delta, rows, step, context, own.slots);
  } else {
    own.normalizer.decode(input, present, own.delta, rows, step, context, own.slots);
  }

  if (context_.device.is_cuda()) return;
  auto found = first_beyond(out, encodes ? own.largest : kAnyFinite);
  if (!found && encodes && own.clamps) found = first_beyond(input, kAnyFinite);
  if (!found && present && role == Role::kActions && out.size() > 0) check_units(*present);
  if (!found) return;
  const auto& [place, value] = *found;
  if (std::isfinite(value)) {
    const auto dimension =
        own.slots.empty() ? place[-1] : std::ranges::find(own.slots, place[-1]) - own.slots.begin();
    refuse_state(place, stored_columns(own.delta, own.stored_width)[dimension], value);
  }
  fail<DataError>(gives_commands ? "command" : "value", place, " is ", value, ": ",
                  !encodes               ? "the model's output"
                  : role == Role::kState ? "the state"
                                         : "the chunk",
                  present && role == Role::kActions ? " or the state" : "",
                  " holds NaN or infinity",
                  own.delta.poses.empty() ? "" : ", or a rotation that cannot be read");
}

void Codec::encode_state(const ConstView& state, const View& out, void* stream) const {
  run(Role::kState, Direction::kNormalize, state, nullptr, out, 0, stream);
}

void Codec::decode_state(const ConstView& y, const View& out, void* stream) const {
  run(Role::kState, Direction::kUnnormalize, y, nullptr, out, 0, stream);
}

void Codec::encode_actions(const ConstView& chunks, const ConstView& state, const View& out,
                           std::int64_t step, void* stream) const {
  run(Role::kActions, Direction::kNormalize, chunks, &state, out, step, stream);
}

void Codec::decode_actions(const ConstView& y, const ConstView& state, const View& out,
                           std::int64_t step, void* stream) const {
  run(Role::kActions, Direction::kUnnormalize, y, &state, out, step, stream);
}

void Codec::encode_actions(const ConstView& chunks, const View& out, std::int64_t step,
                           void* stream) const {
  run(Role::kActions, Direction::kNormalize, chunks, nullptr, out, step, stream);
}

void Codec::decode_actions(const ConstView& y, const View& out, std::int64_t step,
                           void* stream) const {
  run(Role::kActions, Direction::kUnnormalize, y, nullptr, out, step, stream);
}

}  // namespace stepform
