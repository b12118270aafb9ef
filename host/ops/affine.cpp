#include "host/checks.hpp"
#include "host/message.hpp"
#include "kernels/affine.hpp"
#include "stepform/affine.hpp"

namespace stepform {
namespace {

kernels::AddedState check_state(const AddState& add, const ConstView& x, const View& y,
                                const Context& context) {
  const ConstView& state = add.state;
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
  const std::int64_t* columns =
      host::check_delta_columns(add.columns, x.shape[-1], state.shape[-1], context);
  host::check_apart("out", y, "delta_columns", add.columns);
  return {{x.shape[-1], columns, state.shape[-1]},
          state.data,
          state.dtype,
          size == 0 ? kernels::Layout() : kernels::Layout(state, 0, chunks.rank()),
          state.strides[-1],
          state.rank() == x.rank()};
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

}  // namespace stepform
