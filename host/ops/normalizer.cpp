#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "host/message.hpp"
#include "host/ops/prepared.hpp"
#include "kernels/cell.hpp"
#include "stepform/affine.hpp"
#include "stepform/normalizer.hpp"

namespace stepform {
namespace {

using host::fail;
using FieldNames = std::array<std::string, 2>;

FieldNames field_names(const NormalizerOptions& options) {
  if (options.mode == Mode::kMeanStd) return {"mean", "std"};
  if (options.mode == Mode::kMinMax) return {"min", "max"};
  const auto [low, high] = options.quantiles;
  if (!(low < high)) fail("quantiles must be a low and a high one, not ", low, " and ", high);
  return {quantile_field(low), quantile_field(high)};
}

Array read_field(const NormStats& stats, const std::string& name, int rank) {
  const auto found = stats.find(name);
  if (found == stats.end()) {
    std::string present;
    for (const auto& field : stats) present += (present.empty() ? "" : ", ") + field.first;
    fail("the statistics have no ", name, "; they have ", present.empty() ? "no fields" : present);
  }
  const View& view = found->second.view();
  if (view.dtype != DType::kFloat64) fail<DTypeError>(name, " must be float64, not ", view.dtype);
  if (view.rank() != rank || view.size() == 0) {
    fail(name, " must be ", rank == 1 ? "[width]" : "[steps, width]", ", not ", view.shape);
  }
  Array field = copy_to(view, Device::cpu());
  const std::int64_t width = view.shape[-1];
  for (std::int64_t i = 0; i < view.size(); ++i) {
    if (std::isfinite(field.data<double>()[i])) continue;
    fail(name, rank == 1 ? Dims{i} : Dims{i / width, i % width}, " is ", field.data<double>()[i]);
  }
  return field;
}

/// The two fields that a formula reads.
struct FieldPair {
  Array first;
  Array second;

  FieldPair(const NormStats& stats, const std::string& prefix, const FieldNames& names)
      : first(read_field(stats, prefix + names[0], prefix.empty() ? 1 : 2)),
        second(read_field(stats, prefix + names[1], prefix.empty() ? 1 : 2)) {
    if (first.shape() != second.shape()) {
      fail(prefix, names[0], " has shape ", first.shape(), ", but ", prefix, names[1], " has ",
           second.shape());
    }
  }

  bool are_equal(std::int64_t cell) const {
    return first.data<double>()[cell] == second.data<double>()[cell];
  }
};

/// The fields of the pooled tables, or of the per-timestamp ones.
struct Fields {
  FieldPair pair;
  /// Min and max, where OpenVLA needs them to tell a constant cell from one of equal quantiles.
  std::optional<FieldPair> extremes;

  Fields(const NormStats& stats, const std::string& prefix, const NormalizerOptions& options)
      : pair(stats, prefix, field_names(options)) {
    if (options.convention != Convention::kOpenvla || options.mode != Mode::kQuantile) return;
    for (std::int64_t cell = 0; cell < pair.first.view().size() && !extremes; ++cell) {
      if (pair.are_equal(cell)) extremes.emplace(stats, prefix, FieldNames{"min", "max"});
    }
    if (extremes && extremes->first.shape() != pair.first.shape()) {
      fail(prefix, "min has shape ", extremes->first.shape(), ", but the quantiles have ",
           pair.first.shape());
    }
  }
};

std::optional<std::vector<bool>> mask_of(const NormStats& stats, const NormalizerOptions& options) {
  if (options.mask || options.convention != Convention::kOpenvla || !stats.contains("mask")) {
    return options.mask;
  }
  const Array field = read_field(stats, "mask", 1);
  return std::vector<bool>(field.data<double>(), field.data<double>() + field.view().size());
}

/// `table` with the cells of `other` wherever `takes(step, column)`. Either may lack the bounds.
template <class T, class Takes>
Array spliced_as(const Array& table, const Array& other, const Takes& takes) {
  Dims shape = table.shape();
  shape[0] = std::max(shape[0], other.shape()[0]);
  Array result(table.view().dtype, shape);
  const std::int64_t cells = result.view().size() / shape[0];
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    const Array& source = takes(cell / shape[-1], cell % shape[-1]) ? other : table;
    for (std::int64_t plane = 0; plane < shape[0]; ++plane) {
      const auto no_bound = static_cast<T>(plane == kernels::kPlainPlanes ? -HUGE_VAL : HUGE_VAL);
      const std::int64_t at = plane * cells + cell;
      result.data<T>()[at] = plane < source.shape()[0] ? source.data<T>()[at] : no_bound;
    }
  }
  return result;
}

template <class Takes>
Array spliced(const Array& table, const Array& other, const Takes& takes) {
  return table.view().dtype == DType::kFloat64 ? spliced_as<double>(table, other, takes)
                                               : spliced_as<float>(table, other, takes);
}

/// Makes each cell of a column that has a value give what it gives that value.
template <class T>
void fix_columns(const Array& table, const std::vector<std::optional<double>>& values) {
  const std::int64_t width = table.shape()[-1];
  const std::int64_t cells = table.view().size() / table.shape()[0];
  const kernels::Table flat{table.data<T>(), cells, 0, table.shape()[0] == kernels::kClampedPlanes};
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    if (cell % width >= std::ssize(values)) continue;
    const std::optional<double>& value = values[cell % width];
    if (!value) continue;
    T* centre = table.data<T>() + cell;
    centre[2 * cells] = flat.apply(static_cast<T>(*value), 0, cell);
    centre[0] = centre[cells] = 0;
  }
}

/// The table with its bounds, which are infinite where it had none.
Array bounded(const Array& table) {
  Dims shape = table.shape();
  shape[0] = kernels::kClampedPlanes;
  return spliced(table, Array(table.view().dtype, shape), [](auto, auto) { return false; });
}

/// Makes `x > 0.5` of the flagged columns, in a table with bounds. The slope takes the number after
/// 0.5 past 1, and the offset keeps 0.5 below 0, so no value has a gradient.
template <class T>
void threshold_columns(const Array& table, const std::vector<bool>& flags) {
  const std::int64_t width = table.shape()[-1];
  const std::int64_t cells = table.view().size() / table.shape()[0];
  constexpr std::array<T, kernels::kClampedPlanes> kThreshold{0.5, 0x1p60, -1, 0, 1};
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    if (cell % width >= std::ssize(flags) || !flags[cell % width]) continue;
    for (int plane = 0; plane < kernels::kClampedPlanes; ++plane)
      table.data<T>()[plane * cells + cell] = kThreshold[plane];
  }
}

/// A cell is monotonic, so bounding its result by what it makes of `±most` is clamping its input.
template <class T>
void clamp_inputs(const Array& table, double most) {
  const std::int64_t cells = table.view().size() / table.shape()[0];
  const kernels::Table flat{table.data<T>(), cells, 0, true};
  const auto bound = static_cast<T>(std::min<double>(most, std::numeric_limits<T>::max()));
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    const T low = flat.apply(-bound, 0, cell);
    const T high = flat.apply(bound, 0, cell);
    T* bounds = table.data<T>() + kernels::kPlainPlanes * cells + cell;
    bounds[0] = std::min(low, high);
    bounds[cells] = std::max(low, high);
  }
}

void check_has_axis(const ConstView& data) {
  if (data.rank() == 0) fail("the data must be [..., steps, width] or [width], not a scalar");
}

void check_same_steps(const ConstView& y, const View& x) {
  if (y.rank() > 1 && x.rank() > 1 && y.shape[-2] != x.shape[-2]) {
    fail("out must have the steps of the data, whose shape is ", y.shape, ", but has shape ",
         x.shape);
  }
}

/// The table for `width` columns of rows like those of `data`.
const View& table_for(const Normalizer& normalizer, Direction direction, const ConstView& data,
                      std::int64_t width, const Context& context) {
  const DType dtype = compute_dtype(data.dtype, data.dtype);
  return normalizer.table(direction, data.rank() > 1, width, dtype, context).view();
}

bool are_equal(const Delta& a, const Delta& b) {
  const auto of_pose = [](const Pose& p) {
    return std::tie(p.at, p.rotation, p.to, p.frame, p.state_at, p.state_rotation, p.degrees);
  };
  const auto of_angle = [](const Angle& angle) {
    return std::tie(angle.at, angle.period, angle.state_at);
  };
  const auto of_sincos = [](const Sincos& span) { return std::tie(span.at, span.count); };
  return a.dimensions == b.dimensions && a.state_index == b.state_index &&
         std::ranges::equal(a.sincos, b.sincos, {}, of_sincos, of_sincos) &&
         std::ranges::equal(a.poses, b.poses, {}, of_pose, of_pose) &&
         std::ranges::equal(a.angles, b.angles, {}, of_angle, of_angle);
}

/// The stored width, the state's, and the device.
using RowKind = std::tuple<std::int64_t, std::int64_t, Device>;

/// What a `PreparedDelta` is kept under. It is looked up by a `View`, which copies nothing.
struct DeltaKey {
  struct View {
    const Delta& delta;
    const std::vector<std::int64_t>& slots;
    RowKind rows;
  };

  explicit DeltaKey(const View& view) : delta(view.delta), slots(view.slots), rows(view.rows) {}
  bool operator==(const View& view) const {
    return rows == view.rows && slots == view.slots && are_equal(delta, view.delta);
  }

  Delta delta;
  std::vector<std::int64_t> slots;
  RowKind rows;
};

/// A delta as the kernels take it: a plan, plain columns, or nothing.
struct PreparedDelta {
  std::int64_t model_width;
  std::optional<DeltaPlan> plan;
  std::optional<Array> columns;
  std::optional<SlotPlan> slots;

  PreparedDelta(const Delta& delta, const std::vector<std::int64_t>& places, std::int64_t width,
                std::int64_t state_width, const Context& context)
      : model_width(width) {
    if (!places.empty()) slots.emplace(places, context);
    if (!delta.is_plain() || slots) {
      model_width = plan.emplace(delta, width, state_width, context).model_width();
    } else if (const auto own = delta_columns(delta, width, state_width); !own.empty()) {
      columns = copy_to({own.data(), {width}}, context.device, context.stream);
    }
  }

  RowTransform transform(const View& table, std::int64_t step,
                         const std::optional<ConstView>& state) const {
    return {table,
            step,
            state,
            columns ? std::optional<ConstView>(columns->view()) : std::nullopt,
            plan ? &*plan : nullptr,
            slots ? &*slots : nullptr};
  }
};

/// All that decides a normalizer's tables.
struct Definition {
  Formula formula;
  FieldNames names;
  std::optional<Fields> pooled;
  std::optional<Fields> per_timestamp;
  std::optional<Array> mask;
  std::vector<std::pair<std::vector<bool>, Normalizer>> exceptions;
  std::vector<std::optional<double>> constants;
  std::vector<bool> binary;
  std::optional<double> clip_output;

  const Dims& shape() const { return (per_timestamp ? per_timestamp : pooled)->pair.first.shape(); }

  Array table_of(const Formula& own, const FieldPair& fields, std::int64_t width,
                 DType dtype) const {
    Array table(dtype, table_shape(own, fields.first.shape(), width));
    make_table(own, fields.first.view(), fields.second.view(), mask ? &mask->view() : nullptr,
               table.view());
    return table;
  }

  Array host_table(Direction direction, bool has_steps, std::int64_t width, DType dtype) const {
    const std::optional<Fields>& fields = has_steps ? per_timestamp : pooled;
    if (!fields) {
      fail("data without a step axis needs ", names[0], " and ", names[1],
           ", but the statistics have only their per-timestamp fields");
    }
    Formula own = formula;
    own.direction = direction;
    Array table = table_of(own, fields->pair, width, dtype);
    if (const auto& extremes = fields->extremes; extremes && direction == Direction::kNormalize) {
      own.mode = Mode::kMinMax;
      table = spliced(table, table_of(own, *extremes, width, dtype), [&](auto step, auto column) {
        return extremes->are_equal(step * extremes->first.shape()[-1] + column);
      });
    }
    for (const auto& exception : exceptions) {
      const std::vector<bool>& flags = exception.first;
      table =
          spliced(table, exception.second.table(direction, has_steps, width, dtype),
                  [&](auto, auto column) { return column < std::ssize(flags) && flags[column]; });
    }
    const bool is_wide = dtype == DType::kFloat64;
    if (std::ranges::count(binary, true) > 0) {
      table = bounded(table);
      (is_wide ? threshold_columns<double> : threshold_columns<float>)(table, binary);
    }
    if (direction == Direction::kNormalize) {
      (is_wide ? fix_columns<double> : fix_columns<float>)(table, constants);
    } else if (clip_output) {
      table = bounded(table);
      (is_wide ? clamp_inputs<double> : clamp_inputs<float>)(table, *clip_output);
    }
    return table;
  }
};

}  // namespace

struct Normalizer::Shared : Definition {
  host::Prepared<std::tuple<Direction, bool, std::int64_t, DType, Device>> tables;
  host::Prepared<DeltaKey, PreparedDelta> deltas;

  const PreparedDelta& prepared(const Delta& delta, const std::vector<std::int64_t>& slots,
                                const ConstView& stored, const std::optional<ConstView>& state,
                                const Context& context) {
    check_has_axis(stored);
    const std::int64_t width = stored.shape[-1];
    const std::int64_t state_width = state && state->rank() > 0 ? state->shape[-1] : 0;
    return deltas.get(DeltaKey::View{delta, slots, {width, state_width, context.device}},
                      [&] { return PreparedDelta(delta, slots, width, state_width, context); });
  }
};

Normalizer::Normalizer(const NormStats& stats, const NormalizerOptions& options)
    : shared_(std::make_shared<Shared>()) {
  Shared& shared = *shared_;
  shared.formula = {options.mode, options.convention, Direction::kNormalize,
                    options.clip, options.min_spread, options.eps};
  shared.names = field_names(options);
  shared.binary = options.binary;
  shared.clip_output = options.clip_output;
  if (options.clip_output && !(*options.clip_output > 0))
    fail("clip_output must be positive, not ", *options.clip_output);
  if (options.per_timestamp) shared.per_timestamp.emplace(stats, kPerTimestampPrefix, options);
  if (!options.per_timestamp ||
      (stats.contains(shared.names[0]) && stats.contains(shared.names[1]))) {
    shared.pooled.emplace(stats, "", options);
  }
  const std::int64_t width = this->width();
  table_shape(shared.formula, {width}, width);  // Refuses a bad clip, min_spread or eps.
  if (const auto mask = mask_of(stats, options)) {
    const std::int64_t length = std::ssize(*mask);
    if (length > width)
      fail("mask has ", length, " booleans, but the statistics have width ", width);
    shared.mask.emplace(DType::kBool, Dims{length});
    std::copy(mask->begin(), mask->end(), shared.mask->data<bool>());
  }
}

Normalizer Normalizer::except_on(const std::vector<bool>& flags, const Normalizer& other) const {
  const Shared& own = *shared_;
  if (own.shape() != other.shared_->shape()) {
    fail("the statistics differ in shape: ", own.shape(), " and ", other.shared_->shape());
  }
  if (std::ssize(flags) > width()) {
    fail("there are ", flags.size(), " flags, but the statistics have width ", width());
  }
  Normalizer result = unprepared();
  Shared& shared = *result.shared_;
  if (!other.has_pooled_fields()) shared.pooled.reset();
  shared.exceptions.emplace_back(flags, other);
  for (std::size_t d = 0; d < std::min(flags.size(), shared.constants.size()); ++d) {
    if (flags[d]) shared.constants[d].reset();
  }
  return result;
}

Normalizer Normalizer::with_constants(const std::vector<std::optional<double>>& values) const {
  if (std::ssize(values) > width()) {
    fail("there are ", values.size(), " constants, but the statistics have width ", width());
  }
  Normalizer result = unprepared();
  auto& constants = result.shared_->constants;
  constants.resize(width());
  for (std::size_t d = 0; d < values.size(); ++d) {
    const std::optional<double>& value = values[d];
    if (value && !std::isfinite(*value)) fail("the constant of dimension ", d, " is ", *value);
    if (!constants[d]) constants[d] = value;
  }
  return result;
}

Normalizer Normalizer::unprepared() const {
  Normalizer result = *this;
  result.shared_ = std::make_shared<Shared>();
  static_cast<Definition&>(*result.shared_) = static_cast<const Definition&>(*shared_);
  return result;
}

std::int64_t Normalizer::width() const { return shared_->shape()[-1]; }

bool Normalizer::has_pooled_fields() const { return shared_->pooled.has_value(); }

const Array& Normalizer::table(Direction direction, bool has_steps, std::int64_t width, DType dtype,
                               const Context& context) const {
  Shared& shared = *shared_;
  const bool per_timestamp = has_steps && shared.per_timestamp;
  return shared.tables.get({direction, per_timestamp, width, dtype, context.device}, [&] {
    const Array table = shared.host_table(direction, per_timestamp, width, dtype);
    return context.device.is_cuda() ? copy_to(table.view(), context.device, context.stream) : table;
  });
}

void Normalizer::normalize(const ConstView& x, const View& y, const Context& context) const {
  check_has_axis(x);
  affine(x, table_for(*this, Direction::kNormalize, x, x.shape[-1], context), y, context);
}

void Normalizer::unnormalize(const ConstView& y, const View& x, const Context& context) const {
  unnormalize(y, Delta{}, x, context);
}

void Normalizer::unnormalize(const ConstView& y, const ConstView& state, const Delta& delta,
                             const View& x, const Context& context) const {
  check_same_steps(y, x);
  decode(y, state, delta, x, 0, context);
}

void Normalizer::unnormalize(const ConstView& y, const Delta& delta, const View& x,
                             const Context& context) const {
  check_same_steps(y, x);
  decode(y, std::nullopt, delta, x, 0, context);
}

void Normalizer::encode(const ConstView& chunks, const std::optional<ConstView>& state,
                        const Delta& delta, const View& y, std::int64_t step,
                        const Context& context, const std::vector<std::int64_t>& slots) const {
  const PreparedDelta& prepared = shared_->prepared(delta, slots, chunks, state, context);
  const View& cells =
      table_for(*this, Direction::kNormalize, chunks, prepared.model_width, context);
  encode_rows(chunks, prepared.transform(cells, step, state), y, context);
}

void Normalizer::decode(const ConstView& y, const std::optional<ConstView>& state,
                        const Delta& delta, const View& chunks, std::int64_t step,
                        const Context& context, const std::vector<std::int64_t>& slots) const {
  check_has_axis(y);
  const PreparedDelta& prepared = shared_->prepared(delta, slots, chunks, state, context);
  ConstView used = y;
  const std::int64_t width = std::min(y.shape[-1], prepared.model_width);
  if (slots.empty()) used.shape[-1] = width;
  if (y.rank() > 1 && chunks.rank() > 1) used.shape[-2] = std::min(y.shape[-2], chunks.shape[-2]);
  const View& cells = table_for(*this, Direction::kUnnormalize, used, width, context);
  decode_rows(used, prepared.transform(cells, step, state), chunks, context);
}

}  // namespace stepform
