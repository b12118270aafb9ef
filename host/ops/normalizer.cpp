#include <algorithm>
#include <cmath>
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

/// `y`, cut to the width of `x` if that is less.
ConstView first_columns(ConstView y, const View& x) {
  if (y.rank() > 0 && x.rank() > 0) y.shape[-1] = std::min(y.shape[-1], x.shape[-1]);
  return y;
}

const View& table_for(const Normalizer& normalizer, Direction direction, const ConstView& input,
                      const Context& context) {
  if (input.rank() == 0) fail("the data must be [..., steps, width] or [width], not a scalar");
  const DType dtype = compute_dtype(input.dtype, input.dtype);
  return normalizer.table(direction, input.rank() > 1, input.shape[-1], dtype, context).view();
}

}  // namespace

struct Normalizer::Shared {
  Formula formula;
  FieldNames names;
  std::optional<Fields> pooled;
  std::optional<Fields> per_timestamp;
  std::optional<Array> mask;
  std::vector<std::pair<std::vector<bool>, Normalizer>> exceptions;
  host::Prepared<std::tuple<Direction, bool, std::int64_t, DType, Device>> tables;
  host::Prepared<std::tuple<std::vector<std::int64_t>, Device>> delta_columns;
  host::Prepared<std::tuple<std::vector<std::int64_t>, std::int64_t, std::int64_t, Device>,
                 DeltaPlan>
      plans;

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
    return table;
  }

  void undo_plan(const Normalizer& normalizer, ConstView y, const std::optional<ConstView>& state,
                 const Delta& delta, const View& x, const Context& context) {
    if (y.rank() == 0 || x.rank() == 0)
      fail("the data must be [..., steps, width] or [width], not a scalar");
    const std::int64_t state_width = state && state->rank() > 0 ? state->shape[-1] : 0;
    const DeltaPlan& plan =
        plans.get({to_codes(delta), x.shape[-1], state_width, context.device},
                  [&] { return DeltaPlan(delta, x.shape[-1], state_width, context); });
    y.shape[-1] = std::min(y.shape[-1], plan.model_width());
    affine(y, table_for(normalizer, Direction::kUnnormalize, y, context), plan, state, x, context);
  }
};

Normalizer::Normalizer(const NormStats& stats, const NormalizerOptions& options)
    : shared_(std::make_shared<Shared>()) {
  Shared& shared = *shared_;
  shared.formula = {options.mode, options.convention, Direction::kNormalize,
                    options.clip, options.min_spread, options.eps};
  shared.names = field_names(options);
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
  Normalizer result = *this;
  result.shared_ = std::make_shared<Shared>();
  Shared& shared = *result.shared_;
  shared.formula = own.formula;
  shared.names = own.names;
  if (other.has_pooled_fields()) shared.pooled = own.pooled;
  shared.per_timestamp = own.per_timestamp;
  shared.mask = own.mask;
  shared.exceptions = own.exceptions;
  shared.exceptions.emplace_back(flags, other);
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
  affine(x, table_for(*this, Direction::kNormalize, x, context), y, context);
}

void Normalizer::unnormalize(const ConstView& y, const View& x, const Context& context) const {
  const ConstView input = first_columns(y, x);
  affine(input, table_for(*this, Direction::kUnnormalize, input, context), x, context);
}

void Normalizer::unnormalize(const ConstView& y, const ConstView& state, const Delta& delta,
                             const View& x, const Context& context) const {
  if (!delta.is_plain()) return shared_->undo_plan(*this, y, state, delta, x, context);
  const ConstView input = first_columns(y, x);
  const View& cells = table_for(*this, Direction::kUnnormalize, input, context);
  const std::vector<std::int64_t> columns =
      delta_columns(delta, input.shape[-1], state.rank() == 0 ? 0 : state.shape[-1]);
  if (columns.empty()) return affine(input, cells, x, context);
  const Array& prepared = shared_->delta_columns.get({columns, context.device}, [&] {
    return copy_to({columns.data(), {std::ssize(columns)}}, context.device, context.stream);
  });
  affine(input, cells, {state, prepared.view()}, x, context);
}

void Normalizer::unnormalize(const ConstView& y, const Delta& delta, const View& x,
                             const Context& context) const {
  shared_->undo_plan(*this, y, std::nullopt, delta, x, context);
}

}  // namespace stepform
