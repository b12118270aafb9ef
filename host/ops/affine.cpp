#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/ops/delta_plan.hpp"
#include "kernels/affine.hpp"
#include "kernels/affine_parts.hpp"
#include "stepform/affine.hpp"

namespace stepform {
namespace {

/// Returns where the state's rows start.
kernels::Layout check_state_rows(const ConstView& state, const ConstView& x, const View& y,
                                 const Context& context) {
  const std::int64_t size = host::check_input("state", state, context);
  if (state.rank() == 0) host::fail("state must have at least one axis");
  // Data is `[..., steps, width]`, or `[..., width]` if it has no more axes than its state.
  const Dims chunks(state.shape.begin(), state.shape.end() - 1);
  if (state.rank() > x.rank() || state.rank() < x.rank() - 1 ||
      chunks != Dims(x.shape.begin(), x.shape.begin() + chunks.rank())) {
    host::fail("state has shape ", state.shape, ", which is not one row for each chunk of ",
               x.shape);
  }
  host::check_apart("out", y, "state", state);
  return size == 0 ? kernels::Layout() : kernels::Layout(state, 0, chunks.rank());
}

kernels::DeltaState check_state(const ConstView& state, const ConstView& delta_columns,
                                const ConstView& x, const View& y, const Context& context) {
  const kernels::Layout rows = check_state_rows(state, x, y, context);
  const std::int64_t* columns =
      host::check_delta_columns(delta_columns, x.shape[-1], state.shape[-1], context);
  host::check_apart("out", y, "delta_columns", delta_columns);
  return {{x.shape[-1], columns, state.shape[-1]},
          state.data,
          state.dtype,
          rows,
          state.strides[-1],
          state.rank() == x.rank()};
}

/// Checks rows `x` against a plan, as the model's if they are decoded, and a state against both.
/// If `x` `is_slotted`, its slots answer for its width.
kernels::RelativeRows check_relative_rows(const ConstView& x, const DeltaPlan& plan, bool decodes,
                                          const ConstView* state, const View& out,
                                          const Context& context, bool is_slotted = false) {
  const std::int64_t size = host::check_input("x", x, context);
  const std::int64_t width = decodes ? plan.model_width() : plan.width();
  host::refuse_sincos(decodes && plan.has_sincos());
  if (x.rank() == 0 || (x.shape[-1] != width && !is_slotted)) {
    host::fail("the data must have the ", decodes ? "model's " : "stored ", width,
               " columns, but has shape ", x.shape);
  }
  kernels::RelativeRows in{};
  if (state != nullptr) {
    in.state_rows = check_state_rows(*state, x, out, context);
    in.state = kernels::Matrix::of(*state);
  }
  in.parts = host::check_plan(plan, in.state.width, context);
  if (size == 0) return in;
  in.x = kernels::Matrix::of(x);
  in.x.width = width;
  in.rows = kernels::Layout(x, 0, x.rank() - 1);
  if (state != nullptr && state->rank() < x.rank())
    in.rows_per_state = kernels::Divider(x.shape[-2]);
  return in;
}

Dims with_width(Dims shape, std::int64_t width) {
  shape[-1] = width;
  return shape;
}

const ConstView* given(const std::optional<ConstView>& view) { return view ? &*view : nullptr; }

/// A `RowTransform` that copies no view, and what is to be done with it.
struct Work {
  const ConstView* table;
  std::int64_t step = 0;
  const ConstView* state = nullptr;
  const ConstView* delta_columns = nullptr;
  const DeltaPlan* plan = nullptr;
  bool decodes = false;
  bool pads = false;
  const SlotPlan* slots = nullptr;

  static Work of(const RowTransform& transform, bool decodes) {
    if (transform.plan != nullptr && transform.delta_columns) {
      host::fail("a plan has its own deltas, and takes no delta_columns");
    }
    if (transform.delta_columns && !transform.state) host::fail("delta_columns need a state");
    if (transform.slots != nullptr && transform.plan == nullptr) host::fail("slots need a plan");
    return {&transform.table,
            transform.step,
            given(transform.state),
            given(transform.delta_columns),
            transform.plan,
            decodes,
            !decodes,
            transform.slots};
  }
};

/// The table's cells from the work's step on.
kernels::Table check_cells(const Work& work, const ConstView& x, std::int64_t width, const View& y,
                           const Context& context) {
  if (work.step < 0 || work.step >= kMaxHorizon) {
    host::fail("step must be from 0 to ", kMaxHorizon - 1, ", not ", work.step);
  }
  const DType dtype = compute_dtype(x.dtype, y.dtype);
  kernels::Table cells = host::check_table(
      "table", *work.table, dtype, x.rank() > 1 ? work.step + x.shape[-2] : -1, width, context);
  host::check_apart("out", y, "table", *work.table);
  cells.data =
      static_cast<const char*>(cells.data) + work.step * cells.step_stride * size_of(dtype);
  return cells;
}

template <class Args>
void run(const Args& args, const Context& context) {
  if (context.device.is_cuda()) {
    kernels::cuda::affine(args, context);
  } else {
    kernels::cpu::affine(args, context);
  }
}

void apply(const ConstView& x, const Work& work, const View& y, const Context& context) {
  const std::int64_t size = host::check_input("x", x, context);
  if (x.rank() == 0) host::fail("x must be [..., steps, width] or [width], not a scalar");
  const DeltaPlan* plan = work.plan;
  const std::int64_t steps = x.rank() > 1 ? x.shape[-2] : 1;
  const std::int64_t width = plan == nullptr ? x.shape[-1] : plan->model_width();
  std::int64_t y_width = plan != nullptr && work.decodes ? plan->width() : width;
  if (work.pads && y.rank() > 0 && y.shape[-1] > y_width) {
    y_width = y.shape[-1];
    if (y_width > kMaxWidth)
      host::fail("a padded row may have ", kMaxWidth, " columns, not ", y_width);
    if (width == 0) host::fail("rows that are padded must have a width of at least 1");
  }
  host::check_dense("out", y, result_dtype(x.dtype), with_width(x.shape, y_width), context);
  const kernels::Table cells = check_cells(work, x, width, y, context);
  const bool like_y = x.dtype == y.dtype && x.shape[-1] == y_width && x.is_dense();
  if (!like_y || x.data != y.data) host::check_apart("out", y, "x", x);

  if (plan != nullptr) {
    kernels::SlotMap slots;
    if (work.slots != nullptr)
      slots = host::check_slots(*work.slots, width, work.decodes ? x.shape[-1] : y_width, context);
    const auto in = check_relative_rows(x, *plan, work.decodes, work.state, y, context,
                                        work.decodes && !slots.empty());
    if (size == 0) return;
    return run(kernels::AffinePartsArgs{in, kernels::Divider(steps), cells, y.mutable_data(),
                                        y.dtype, y_width, work.decodes, slots},
               context);
  }
  const bool has_delta = work.delta_columns != nullptr;
  if (like_y && !has_delta && (cells.step_stride == 0 || cells.step_stride == width)) {
    const std::int64_t period = cells.step_stride == 0 ? width : steps * width;
    if (size == 0) return;
    return run(kernels::FlatAffineArgs{x.data, y.mutable_data(), x.dtype, size, period, cells,
                                       work.decodes},
               context);
  }
  const auto state = has_delta ? check_state(*work.state, *work.delta_columns, x, y, context)
                               : kernels::DeltaState{};
  if (size == 0) return;
  run(kernels::StridedAffineArgs{x.data, y.mutable_data(), x.dtype, y.dtype,
                                 kernels::Layout(x, 0, x.rank() - 1), x.strides[-1], steps, width,
                                 y_width, cells, state, work.decodes},
      context);
}

}  // namespace

void affine(const ConstView& x, const ConstView& table, const View& y, const Context& context) {
  apply(x, {.table = &table}, y, context);
}

void affine(const ConstView& x, const ConstView& table, const AddState& add, const View& y,
            const Context& context) {
  apply(x, {.table = &table, .state = &add.state, .delta_columns = &add.columns, .decodes = true},
        y, context);
}

void affine(const ConstView& x, const ConstView& table, const DeltaPlan& plan,
            const std::optional<ConstView>& state, const View& y, const Context& context) {
  apply(x, {.table = &table, .state = given(state), .plan = &plan, .decodes = true}, y, context);
}

void encode_rows(const ConstView& x, const RowTransform& transform, const View& y,
                 const Context& context) {
  apply(x, Work::of(transform, false), y, context);
}

void decode_rows(const ConstView& y, const RowTransform& transform, const View& x,
                 const Context& context) {
  apply(y, Work::of(transform, true), x, context);
}

void plan_gradient(const ConstView& values, const DeltaPlan& plan,
                   const std::optional<ConstView>& state, const ConstView& to_y,
                   const View& to_values, const Context& context) {
  const DType dtype = compute_dtype(values.dtype, values.dtype);
  host::check_dense("values", values, dtype, values.shape, context);
  host::check_dense("out", to_values, dtype, values.shape, context);
  const kernels::PartsGradientArgs args{
      check_relative_rows(values, plan, true, given(state), to_values, context), to_y.data,
      to_values.mutable_data()};
  host::check_dense("the gradient", to_y, dtype, with_width(values.shape, plan.width()), context);
  host::check_apart("out", to_values, "values", values);
  host::check_apart("out", to_values, "the gradient", to_y);
  if (values.size() == 0) return;
  if (context.device.is_cuda()) return kernels::cuda::parts_gradient(args, context);
  kernels::cpu::parts_gradient(args, context);
}

}  // namespace stepform
