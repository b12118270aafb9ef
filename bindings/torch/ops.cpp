// torch.ops.stepform. Shapes for tracing, and gradients, are registered in torch_ops.py.

#include <algorithm>
#include <tuple>

#include "bindings/opaque.hpp"
#include "bindings/torch/boxing.hpp"
#include "bindings/torch/library.hpp"
#include "bindings/torch/tensors.hpp"
#include "host/ops/prepared.hpp"
#include "stepform/affine.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/stats.hpp"
#include "stepform/table.hpp"
#include "stepform/tokens.hpp"

namespace stepform::libtorch {
namespace {

using OptionalTensor = std::optional<Tensor>;
using Codes = std::vector<std::int64_t>;

std::optional<ConstView> optional_view(const OptionalTensor& tensor, const char* name) {
  return tensor ? std::optional(view_of(*tensor, name)) : std::nullopt;
}

std::int64_t width_of(const OptionalTensor& rows) {
  return rows && rows->dim() > 0 ? rows->size(rows->dim() - 1) : 0;
}

/// Each plan is uploaded once and then kept for good, since a captured graph may point to it.
const DeltaPlan& plan_of(const Codes& codes, std::int64_t width, const OptionalTensor& state,
                         const Context& context) {
  static auto& plans =
      *new host::Prepared<std::tuple<Codes, std::int64_t, std::int64_t, Device>, DeltaPlan>;
  return plans.get({codes, width, width_of(state), context.device},
                   [&] { return DeltaPlan(from_codes(codes), width, width_of(state), context); });
}

Tensor hold_last_op(const Tensor& x, std::int64_t window, std::int64_t dim) {
  Tensor y = empty_like(x);
  const std::int64_t size = element_size_of_new(y);
  bindings::hold_last_opaque(opaque_view_of(x, size), size, window, dim, opaque_view_of(y, size),
                             context_of(x));
  return y;
}

/// With `kBits`, the table is int32 or int64 that holds the bits of float32 or float64.
template <bool kBits>
Tensor affine_op(const Tensor& x, const Tensor& table, const OptionalTensor& state,
                 const OptionalTensor& delta_columns, bool inverse) {
  if (state.has_value() != delta_columns.has_value()) {
    throw ArgumentError("state and delta_columns must be given together");
  }
  const View input = view_of(x, "x");
  const Tensor dense_table = dense(table);
  View cells = view_of(dense_table, "table");
  if constexpr (kBits) {
    if (cells.dtype != DType::kInt32 && cells.dtype != DType::kInt64) {
      throw DTypeError(std::string("the table's bits must be int32 or int64, not ") +
                       to_string(cells.dtype));
    }
    cells.dtype = cells.dtype == DType::kInt32 ? DType::kFloat32 : DType::kFloat64;
  }
  Tensor y = empty_on(x, result_dtype(input.dtype), input.shape);
  if (state && delta_columns) {
    const Tensor columns = dense_indices(*delta_columns, "delta_columns");
    affine(input, cells, {view_of(*state, "state"), view_of(columns, "delta_columns")},
           view_of(y, "out"), context_of(x));
  } else if (inverse) {
    decode_rows(input, {cells}, view_of(y, "out"), context_of(x));
  } else {
    affine(input, cells, view_of(y, "out"), context_of(x));
  }
  return y;
}

/// A table of floats, or of their bits.
View cells_of(const Tensor& dense_table) {
  View cells = view_of(dense_table, "table");
  if (cells.dtype == DType::kInt32) cells.dtype = DType::kFloat32;
  if (cells.dtype == DType::kInt64) cells.dtype = DType::kFloat64;
  return cells;
}

Tensor encode_rows_op(const Tensor& x, const Tensor& table, const OptionalTensor& state,
                      OptionalTensor delta_columns, std::int64_t pad_to,
                      const std::optional<Codes>& relative) {
  const View input = view_of(x, "x");
  if (input.rank() == 0) throw ArgumentError("x must be [..., steps, width] or [width]");
  if (pad_to > kMaxWidth) throw ArgumentError("pad_to may be at most " + std::to_string(kMaxWidth));
  const Tensor dense_table = dense(table);
  if (delta_columns) delta_columns = dense_indices(*delta_columns, "delta_columns");
  const Context context = context_of(x);
  Dims shape = input.shape;
  const DeltaPlan* plan = relative ? &plan_of(*relative, shape[-1], state, context) : nullptr;
  shape[-1] = std::max(plan == nullptr ? shape[-1] : plan->model_width(), pad_to);
  Tensor y = empty_on(x, result_dtype(input.dtype), shape);
  encode_rows(input,
              {cells_of(dense_table), 0, optional_view(state, "state"),
               optional_view(delta_columns, "delta_columns"), plan},
              view_of(y, "out"), context);
  return y;
}

Tensor affine_relative_op(const Tensor& x, const Tensor& table, const OptionalTensor& state,
                          const Codes& relative) {
  const View input = view_of(x, "x");
  if (input.rank() == 0) throw ArgumentError("x must be [..., steps, width] or [width]");
  const Tensor dense_table = dense(table);
  const View cells = cells_of(dense_table);
  const Context context = context_of(x);
  Dims shape = input.shape;
  shape[-1] = stored_width(from_codes(relative), shape[-1]);
  const DeltaPlan& plan = plan_of(relative, shape[-1], state, context);
  Tensor y = empty_on(x, result_dtype(input.dtype), shape);
  affine(input, cells, plan, optional_view(state, "state"), view_of(y, "out"), context);
  return y;
}

Tensor relative_gradient_op(const Tensor& values, const OptionalTensor& state,
                            const Codes& relative, const Tensor& gradient) {
  const Tensor dense_values = dense(values);
  const Tensor dense_gradient = dense(gradient);
  const View input = view_of(dense_values, "values");
  const Context context = context_of(values);
  Tensor result = empty_on(values, input.dtype, input.shape);
  plan_gradient(input, plan_of(relative, width_of(gradient), state, context),
                optional_view(state, "state"), view_of(dense_gradient, "gradient"),
                view_of(result, "out"), context);
  return result;
}

Tensor convert_rotation_op(const Tensor& x, std::int64_t source, std::int64_t target,
                           bool degrees) {
  constexpr auto kLast = static_cast<std::int64_t>(Rotation::kIntrinsicZyx);
  if (std::min(source, target) < 0 || std::max(source, target) > kLast) {
    throw ArgumentError("source and target must be from 0 to " + std::to_string(kLast));
  }
  const View input = view_of(x, "x");
  Dims shape = input.shape;
  if (shape.rank() > 0) shape[-1] = rotation_width(static_cast<Rotation>(target));
  Tensor y = empty_on(x, result_dtype(input.dtype), shape);
  convert_rotation(input, static_cast<Rotation>(source), static_cast<Rotation>(target), degrees,
                   view_of(y, "out"), context_of(x));
  return y;
}

template <bool kEncodes>
Tensor bins_op(const Tensor& given, std::int64_t convention) {
  if (convention < 0 || convention > static_cast<int>(Bins::kOpenvla)) {
    throw ArgumentError("convention must be 0 (openpi) or 1 (openvla), not " +
                        std::to_string(convention));
  }
  const View input = view_of(given, kEncodes ? "x" : "ids");
  Tensor result = empty_on(given, kEncodes ? DType::kInt32 : DType::kFloat32, input.shape);
  const auto run = kEncodes ? &BinTokenizer::encode : &BinTokenizer::decode;
  (BinTokenizer(static_cast<Bins>(convention)).*run)(input, view_of(result, "out"),
                                                     context_of(given));
  return result;
}

/// The table for `x`, built on its device: the statistics never travel to the host.
Tensor openpi_table_op(const Tensor& x, const Tensor& first, const Tensor& second, bool is_range,
                       bool inverse) {
  const View input = view_of(x, "x");
  if (input.rank() == 0) throw ArgumentError("x must be [..., steps, width] or [width]");
  const Formula formula{is_range ? Mode::kQuantile : Mode::kMeanStd, Convention::kOpenpi,
                        inverse ? Direction::kUnnormalize : Direction::kNormalize};
  const View low = view_of(first, is_range ? "q01" : "mean");
  const View high = view_of(second, is_range ? "q99" : "std");
  Tensor table = empty_on(x, compute_dtype(input.dtype, input.dtype),
                          table_shape(formula, low.shape, input.shape[-1]));
  make_table(formula, low, high, nullptr, view_of(table, "table"), context_of(x));
  return table;
}

template <bool kIsRange, bool kInverse>
Tensor statistics_op(const Tensor& x, const Tensor& first, const Tensor& second) {
  return affine_op<false>(x, openpi_table_op(x, first, second, kIsRange, kInverse), {}, {},
                          kInverse);
}

/// The actions, the state, which is `[B, 0]` if there is none, and the padding flags of each.
std::tuple<Tensor, Tensor, Tensor, OptionalTensor> gather(
    const Tensor& actions, const OptionalTensor& state, const Tensor& offsets, const Tensor& frames,
    const ChunkWindow& window, OptionalTensor delta_columns, OptionalTensor action_table,
    OptionalTensor state_table, std::int64_t pad_to, std::optional<ScalarType> dtype,
    const std::optional<Codes>& relative) {
  const Tensor starts = dense_indices(frames, "frames");
  const Tensor bounds = dense_indices(offsets, "offsets");
  if (delta_columns) delta_columns = dense_indices(*delta_columns, "delta_columns");
  if (action_table) action_table = dense(*action_table);
  if (state_table) state_table = dense(*state_table);

  const EpisodesView episodes{view_of(actions, "actions"), optional_view(state, "state"),
                              view_of(bounds, "offsets")};
  const DType out_dtype = dtype ? to_dtype(*dtype, "dtype") : result_dtype(episodes.actions.dtype);
  const std::int64_t batch = starts.numel();
  const Context context = context_of(actions);
  ChunkTransform transform{optional_view(delta_columns, "delta_columns"),
                           optional_view(action_table, "action_table"),
                           optional_view(state_table, "state_table")};
  if (relative) transform.plan = plan_of(*relative, width_of(actions), state, context);
  const ChunkShapes shapes = chunk_shapes(episodes, batch, window, transform, pad_to);
  Tensor chunks = empty_on(actions, out_dtype, shapes.actions);
  Tensor states = empty_on(actions, out_dtype, shapes.state.value_or(Dims{batch, 0}));
  Tensor is_pad = empty_on(actions, DType::kBool, shapes.is_pad);
  OptionalTensor state_is_pad;

  Chunks out{view_of(chunks, "out"), std::nullopt, view_of(is_pad, "out")};
  if (shapes.state) out.state = view_of(states, "out");
  if (shapes.state_is_pad) {
    state_is_pad = empty_on(actions, DType::kBool, *shapes.state_is_pad);
    out.state_is_pad = view_of(*state_is_pad, "out");
  }
  gather_chunks(episodes, view_of(starts, "frames"), window, transform, out, context);
  return {chunks, states, is_pad, state_is_pad};
}

std::tuple<Tensor, Tensor, Tensor> gather_chunks_op(
    const Tensor& actions, const OptionalTensor& state, const Tensor& offsets, const Tensor& frames,
    std::int64_t horizon, std::int64_t first_step, std::int64_t hold_window,
    const OptionalTensor& delta_columns, const OptionalTensor& action_table,
    const OptionalTensor& state_table, std::int64_t pad_to, std::optional<ScalarType> dtype,
    const std::optional<Codes>& relative, std::int64_t stride) {
  const auto [chunks, states, is_pad, none] =
      gather(actions, state, offsets, frames, {horizon, first_step, hold_window, stride},
             delta_columns, action_table, state_table, pad_to, dtype, relative);
  return {chunks, states, is_pad};
}

/// It is an op of its own because a saved module counts on its op's number of outputs.
std::tuple<Tensor, Tensor, Tensor, Tensor> gather_chunks_with_history_op(
    const Tensor& actions, const Tensor& state, const Tensor& offsets, const Tensor& frames,
    std::int64_t horizon, std::vector<std::int64_t> state_steps, std::int64_t first_step,
    std::int64_t hold_window, const OptionalTensor& delta_columns,
    const OptionalTensor& action_table, const OptionalTensor& state_table, std::int64_t pad_to,
    std::optional<ScalarType> dtype, const std::optional<Codes>& relative, std::int64_t stride) {
  const auto [chunks, states, is_pad, state_is_pad] =
      gather(actions, state, offsets, frames,
             {horizon, first_step, hold_window, stride, std::move(state_steps)}, delta_columns,
             action_table, state_table, pad_to, dtype, relative);
  if (!state_is_pad) throw ArgumentError("state_steps must not be empty");
  return {chunks, states, is_pad, *state_is_pad};
}

/// The fields, one after another, as one float64 tensor on the device of `like`.
Tensor stacked(const NormStats& stats, const std::vector<std::string>& names,
               const std::string& prefix, const Tensor& like) {
  Dims shape{std::ssize(names)};
  for (const std::int64_t extent : stats.at(prefix + names[0]).shape()) shape.push_back(extent);
  std::vector<double> values;
  for (const std::string& name : names) {
    const Array& field = stats.at(prefix + name);
    values.insert(values.end(), field.data<double>(), field.data<double>() + field.view().size());
  }
  return copied_to(like, DType::kFloat64, {values.data(), DType::kFloat64, shape, Device::cpu()});
}

std::tuple<Tensor, Tensor, Tensor> chunk_stats_op(
    const Tensor& actions, const OptionalTensor& state, const Tensor& offsets,
    std::vector<double> quantiles, std::int64_t horizon, std::int64_t first_step,
    std::int64_t hold_window, const OptionalTensor& delta_columns, std::int64_t edge,
    const std::optional<Codes>& relative, std::int64_t stride, const OptionalTensor& starts) {
  if (edge < 0 || edge > static_cast<int>(Edge::kMask)) {
    throw ArgumentError("edge must be 0 (repeat), 1 (drop) or 2 (mask), not " +
                        std::to_string(edge));
  }
  const Context context = context_of(actions);
  StatsOptions options{.window = {horizon, first_step, hold_window, stride},
                       .edge = static_cast<Edge>(edge),
                       .quantiles = std::move(quantiles),
                       .with_state = false};
  if (relative && delta_columns)
    throw ArgumentError("relative has its own deltas, and takes no delta_columns");
  if (relative) options.delta = from_codes(*relative);
  if (delta_columns) {
    const Tensor columns = dense_indices(*delta_columns, "delta_columns");
    const View view = view_of(columns, "delta_columns");
    const Array host =
        copy_to(view, Device::cpu(), view.device == context.device ? context.stream : nullptr);
    options.delta.state_index.assign(host.data<std::int64_t>(),
                                     host.data<std::int64_t>() + view.size());
    for (const std::int64_t column : options.delta.state_index)
      options.delta.dimensions.push_back(column >= 0);
  }
  const Tensor bounds = dense_indices(offsets, "offsets");
  const NormStats stats =
      compute_stats({view_of(actions, "actions"), optional_view(state, "state"),
                     view_of(bounds, "offsets"), optional_view(starts, "starts")},
                    options, context)
          .actions;

  std::vector<std::string> names{"mean", "std", "min", "max"};
  for (const double quantile : options.quantiles) names.push_back(quantile_field(quantile));
  const Array& counts = stats.at(std::string(kPerTimestampPrefix) + "count");
  return {stacked(stats, names, "", actions), stacked(stats, names, kPerTimestampPrefix, actions),
          copied_to(actions, DType::kInt64, counts.view())};
}

}  // namespace

// Saved modules name these schemas: arguments may be added at the end, with defaults, and no more.
void define_ops(Library& library) {
  library.define("hold_last(Tensor x, int window, int dim=-2) -> Tensor", boxed<hold_last_op>);
  library.define("normalize(Tensor x, Tensor mean, Tensor std) -> Tensor",
                 boxed<statistics_op<false, false>>);
  library.define("unnormalize(Tensor x, Tensor mean, Tensor std) -> Tensor",
                 boxed<statistics_op<false, true>>);
  library.define("normalize_quantile(Tensor x, Tensor q01, Tensor q99) -> Tensor",
                 boxed<statistics_op<true, false>>);
  library.define("unnormalize_quantile(Tensor x, Tensor q01, Tensor q99) -> Tensor",
                 boxed<statistics_op<true, true>>);
  library.define(
      "affine(Tensor x, Tensor table, Tensor? state=None, Tensor? delta_columns=None, bool "
      "inverse=False) -> Tensor",
      boxed<affine_op<false>>);
  library.define(
      "affine_bits(Tensor x, Tensor table, Tensor? state=None, Tensor? delta_columns=None, bool "
      "inverse=False) -> Tensor",
      boxed<affine_op<true>>);
  library.define(
      "gather_chunks(Tensor actions, Tensor? state, Tensor offsets, Tensor frames, int horizon, "
      "int first_step=0, int hold_window=1, Tensor? delta_columns=None, Tensor? action_table=None, "
      "Tensor? state_table=None, int pad_to=0, ScalarType? dtype=None, int[]? relative=None, int "
      "stride=1) -> (Tensor, Tensor, Tensor)",
      boxed<gather_chunks_op>);
  library.define(
      "gather_chunks_with_history(Tensor actions, Tensor state, Tensor offsets, Tensor frames, int "
      "horizon, int[] state_steps, int first_step=0, int hold_window=1, Tensor? "
      "delta_columns=None, Tensor? action_table=None, Tensor? state_table=None, int pad_to=0, "
      "ScalarType? dtype=None, int[]? relative=None, int stride=1) -> (Tensor, Tensor, Tensor, "
      "Tensor)",
      boxed<gather_chunks_with_history_op>);
  library.define(
      "chunk_stats(Tensor actions, Tensor? state, Tensor offsets, float[] quantiles, int "
      "horizon=1, int first_step=0, int hold_window=1, Tensor? delta_columns=None, int edge=0, "
      "int[]? relative=None, int stride=1, Tensor? starts=None) -> (Tensor, Tensor, Tensor)",
      boxed<chunk_stats_op>, Capture::kUnsafe);
  library.define("affine_relative(Tensor x, Tensor table, Tensor? state, int[] relative) -> Tensor",
                 boxed<affine_relative_op>);
  library.define(
      "encode_rows(Tensor x, Tensor table, Tensor? state=None, Tensor? delta_columns=None, int "
      "pad_to=0, int[]? relative=None) -> Tensor",
      boxed<encode_rows_op>);
  library.define("convert_rotation(Tensor x, int source, int target, bool degrees=False) -> Tensor",
                 boxed<convert_rotation_op>);
  library.define("encode_bins(Tensor x, int convention=0) -> Tensor", boxed<bins_op<true>>);
  library.define("decode_bins(Tensor ids, int convention=0) -> Tensor", boxed<bins_op<false>>);
  library.define(
      "_relative_gradient(Tensor values, Tensor? state, int[] relative, Tensor gradient) -> Tensor",
      boxed<relative_gradient_op>);
  library.define(
      "_openpi_table(Tensor x, Tensor first, Tensor second, bool is_range, bool inverse) -> Tensor",
      boxed<openpi_table_op>);
}

}  // namespace stepform::libtorch
