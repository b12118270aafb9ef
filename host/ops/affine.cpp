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

kernels::AddedState check_state(const AddState& add, const ConstView& x, const View& y,
                                const Context& context) {
  const ConstView& state = add.state;
  const kernels::Layout rows = check_state_rows(state, x, y, context);
  const std::int64_t* columns =
      host::check_delta_columns(add.columns, x.shape[-1], state.shape[-1], context);
  host::check_apart("out", y, "delta_columns", add.columns);
  return {{x.shape[-1], columns, state.shape[-1]},
          state.data,
          state.dtype,
          rows,
          state.strides[-1],
          state.rank() == x.rank()};
}

/// Checks the model's rows `x` against a plan, and a state against both.
kernels::RelativeRows check_relative_rows(const ConstView& x, const DeltaPlan& plan,
                                          const std::optional<ConstView>& state, const View& out,
                                          const Context& context) {
  const std::int64_t size = host::check_input("x", x, context);
  if (x.rank() == 0 || x.shape[-1] != plan.model_width()) {
    host::fail("the data must have the model's ", plan.model_width(), " columns, but has shape ",
               x.shape);
  }
  kernels::RelativeRows in{};
  if (state) {
    in.state_rows = check_state_rows(*state, x, out, context);
    in.state = kernels::Matrix::of(*state);
  }
  in.parts = host::check_plan(plan, in.state.width, context);
  if (size == 0) return in;
  in.x = kernels::Matrix::of(x);
  in.rows = kernels::Layout(x, 0, x.rank() - 1);
  if (state && state->rank() < x.rank()) in.rows_per_state = kernels::Divider(x.shape[-2]);
  return in;
}

Dims stored_shape(const ConstView& x, const DeltaPlan& plan) {
  Dims shape = x.shape;
  shape[-1] = plan.width();
  return shape;
}

template <class Args>
void run(const Args& args, const Context& context) {
  if (context.device.is_cuda()) {
    kernels::cuda::affine(args, context);
  } else {
    kernels::cpu::affine(args, context);
  }
}

void apply(const ConstView& x, const ConstView& table, const AddState* add, const View& y,
           const Context& context) {
  const std::int64_t size = host::check_input("x", x, context);
  if (x.rank() == 0) host::fail("x must be [..., steps, width] or [width], not a scalar");
  host::check_dense("out", y, result_dtype(x.dtype), x.shape, context);
  const std::int64_t width = x.shape[-1];
  const std::int64_t steps = x.rank() > 1 ? x.shape[-2] : 1;
  const kernels::Table cells = host::check_table("table", table, compute_dtype(x.dtype, y.dtype),
                                                 x.rank() > 1 ? steps : -1, width, context);
  const bool like_y = x.dtype == y.dtype && x.is_dense();
  if (!like_y || x.data != y.data) host::check_apart("out", y, "x", x);
  host::check_apart("out", y, "table", table);

  if (like_y && add == nullptr && (cells.step_stride == 0 || cells.step_stride == width)) {
    const std::int64_t period = cells.step_stride == 0 ? width : steps * width;
    if (size == 0) return;
    return run(kernels::FlatAffineArgs{x.data, y.mutable_data(), x.dtype, size, period, cells},
               context);
  }
  const auto state = add == nullptr ? kernels::AddedState{} : check_state(*add, x, y, context);
  if (size == 0) return;
  run(kernels::StridedAffineArgs{x.data, y.mutable_data(), x.dtype, y.dtype,
                                 kernels::Layout(x, 0, x.rank() - 1), x.strides[-1], steps, width,
                                 cells, state},
      context);
}

}  // namespace

void affine(const ConstView& x, const ConstView& table, const View& y, const Context& context) {
  apply(x, table, nullptr, y, context);
}

void affine(const ConstView& x, const ConstView& table, const AddState& add, const View& y,
            const Context& context) {
  apply(x, table, &add, y, context);
}

void affine(const ConstView& x, const ConstView& table, const DeltaPlan& plan,
            const std::optional<ConstView>& state, const View& y, const Context& context) {
  host::check_input("out", y, context);
  const kernels::RelativeRows in = check_relative_rows(x, plan, state, y, context);
  host::check_dense("out", y, result_dtype(x.dtype), stored_shape(x, plan), context);
  const std::int64_t steps = x.rank() > 1 ? x.shape[-2] : 1;
  const kernels::Table cells = host::check_table("table", table, compute_dtype(x.dtype, y.dtype),
                                                 x.rank() > 1 ? steps : -1, x.shape[-1], context);
  const bool is_y = x.data == y.data && x.dtype == y.dtype && x.shape == y.shape && x.is_dense();
  if (!is_y) host::check_apart("out", y, "x", x);
  host::check_apart("out", y, "table", table);
  if (x.size() == 0) return;
  run(kernels::AffinePartsArgs{in, kernels::Divider(steps), cells, y.mutable_data(), y.dtype},
      context);
}

void plan_gradient(const ConstView& values, const DeltaPlan& plan,
                   const std::optional<ConstView>& state, const ConstView& to_y,
                   const View& to_values, const Context& context) {
  const DType dtype = compute_dtype(values.dtype, values.dtype);
  host::check_dense("values", values, dtype, values.shape, context);
  host::check_dense("out", to_values, dtype, values.shape, context);
  const kernels::PartsGradientArgs args{
      check_relative_rows(values, plan, state, to_values, context), to_y.data,
      to_values.mutable_data()};
  host::check_dense("the gradient", to_y, dtype, stored_shape(values, plan), context);
  host::check_apart("out", to_values, "values", values);
  host::check_apart("out", to_values, "the gradient", to_y);
  if (values.size() == 0) return;
  if (context.device.is_cuda()) return kernels::cuda::parts_gradient(args, context);
  kernels::cpu::parts_gradient(args, context);
}

}  // namespace stepform
