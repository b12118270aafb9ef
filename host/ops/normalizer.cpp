#include <algorithm>
#include <cmath>
#include <tuple>

#include "host/message.hpp"
#include "host/ops/prepared.hpp"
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
};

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
  std::optional<FieldPair> pooled;
  std::optional<FieldPair> per_timestamp;
  std::optional<Array> mask;
  host::Prepared<std::tuple<Direction, bool, std::int64_t, DType, Device>> tables;
  host::Prepared<std::tuple<std::vector<std::int64_t>, Device>> delta_columns;
  host::Prepared<std::tuple<std::vector<std::int64_t>, std::int64_t, std::int64_t, Device>,
                 DeltaPlan>
      plans;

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
  shared.formula = {options.mode, options.convention, Direction::kNormalize, options.clip,
                    options.min_spread};
  shared.names = field_names(options);
  if (options.per_timestamp) shared.per_timestamp.emplace(stats, kPerTimestampPrefix, shared.names);
  if (!options.per_timestamp ||
      (stats.contains(shared.names[0]) && stats.contains(shared.names[1]))) {
    shared.pooled.emplace(stats, "", shared.names);
  }
  const std::int64_t width = this->width();
  table_shape(shared.formula, {width}, width);  // Refuses a bad clip or min_spread.
  if (options.mask) {
    const std::int64_t length = std::ssize(*options.mask);
    if (length > width)
      fail("mask has ", length, " booleans, but the statistics have width ", width);
    shared.mask.emplace(DType::kBool, Dims{length});
    std::copy(options.mask->begin(), options.mask->end(), shared.mask->data<bool>());
  }
}

std::int64_t Normalizer::width() const {
  return (shared_->per_timestamp ? shared_->per_timestamp : shared_->pooled)->first.shape()[-1];
}

bool Normalizer::has_pooled_fields() const { return shared_->pooled.has_value(); }

const Array& Normalizer::table(Direction direction, bool has_steps, std::int64_t width, DType dtype,
                               const Context& context) const {
  Shared& shared = *shared_;
  const bool per_timestamp = has_steps && shared.per_timestamp;
  return shared.tables.get({direction, per_timestamp, width, dtype, context.device}, [&] {
    const std::optional<FieldPair>& fields = per_timestamp ? shared.per_timestamp : shared.pooled;
    if (!fields) {
      fail("data without a step axis needs ", shared.names[0], " and ", shared.names[1],
           ", but the statistics have only their per-timestamp fields");
    }
    Formula formula = shared.formula;
    formula.direction = direction;
    const Array table(dtype, table_shape(formula, fields->first.shape(), width));
    make_table(formula, fields->first.view(), fields->second.view(),
               shared.mask ? &shared.mask->view() : nullptr, table.view());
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
