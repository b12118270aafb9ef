#include <algorithm>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "kernels/hold_last.hpp"
#include "stepform/hold_last.hpp"

namespace stepform {

void hold_last(const ConstView& x, std::int64_t window, std::int64_t axis, const View& y,
               const Context& context) {
  const std::int64_t size = host::check_input("x", x, context);
  if (axis < -x.rank() || axis >= x.rank()) {
    host::fail("dim ", axis, " is not an axis of x, which has shape ", x.shape);
  }
  host::check_dense("out", y, x.dtype, x.shape, context);
  host::check_apart("out", y, "x", x);
  if (size == 0) return;

  const auto time = static_cast<int>(axis < 0 ? axis + x.rank() : axis);
  const std::int64_t element = size_of(x.dtype);

  // The axes from `run_axis` on are one contiguous run. A unit must divide that run, both
  // addresses and every other stride: it is the lowest bit set in any of them.
  std::int64_t run = element;
  int run_axis = x.rank();
  while (run_axis > time + 1 &&
         (x.shape[run_axis - 1] == 1 || x.strides[run_axis - 1] * element == run)) {
    run *= x.shape[--run_axis];
  }
  std::int64_t bits =
      16 | run | reinterpret_cast<std::intptr_t>(x.data) | reinterpret_cast<std::intptr_t>(y.data);
  for (int other = 0; other < run_axis; ++other) {
    if (x.shape[other] > 1) bits |= x.strides[other] * element;
  }
  const std::int64_t unit = bits & -bits;

  kernels::HoldLastArgs args{.x = static_cast<const std::byte*>(x.data),
                             .y = static_cast<std::byte*>(y.mutable_data()),
                             .sequences = kernels::Layout(x, 0, time, element),
                             .row = {},
                             .unit = unit,
                             .steps = x.shape[time],
                             .step_stride = x.strides[time] * element,
                             .hold_window = std::clamp<std::int64_t>(window, 1, x.shape[time])};
  args.row.add_outer_axis(run / unit, unit);
  for (int other = run_axis - 1; other > time; --other) {
    args.row.add_outer_axis(x.shape[other], x.strides[other] * element);
  }
  (context.device.is_cuda() ? kernels::cuda::hold_last : kernels::cpu::hold_last)(args, context);
}

}  // namespace stepform
