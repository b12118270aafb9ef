#pragma once

#include <optional>

#include "stepform/context.hpp"
#include "stepform/delta.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// A state to add to the result, which turns delta actions back into absolute ones.
struct AddState {
  ConstView state;    ///< `[..., S]`, any dtype and strides: a row per chunk, or per row, of `x`.
  ConstView columns;  ///< int64 `[width]`, dense: the state column of each dimension, or -1.
};

/// `y = clamp((x - centre) * scale + offset)`, with one table cell per step and dimension.
///
/// `x` is `[..., steps, width]` or `[width]`, with any dtype and strides. `table` is dense, as
/// `make_table` fills it, in `compute_dtype`; it may have more steps and columns than `x`.
/// `y` is dense, of `result_dtype(x.dtype)`, and is either `x` itself or apart from it.
STEPFORM_API void affine(const ConstView& x, const ConstView& table, const View& y,
                         const Context& context = {});

/// The same, then adds the state, in the same pass.
STEPFORM_API void affine(const ConstView& x, const ConstView& table, const AddState& add,
                         const View& y, const Context& context = {});

/// The same, then undoes the plan's poses, angles and deltas, in the same pass. `x` has the plan's
/// `model_width()`, and `y` its `width()`. `state` is as in `AddState`, if the plan reads one.
STEPFORM_API void affine(const ConstView& x, const ConstView& table, const DeltaPlan& plan,
                         const std::optional<ConstView>& state, const View& y,
                         const Context& context = {});

/// What lies between rows as they are stored and as a model sees them.
struct RowTransform {
  ConstView table;                           ///< As `affine` takes it, for the call's direction.
  std::int64_t step = 0;                     ///< The table's step for a chunk's first row.
  std::optional<ConstView> state{};          ///< As in `AddState`.
  std::optional<ConstView> delta_columns{};  ///< As in `AddState`.
  const DeltaPlan* plan = nullptr;           ///< In place of `delta_columns`, for poses and angles.
  const SlotPlan* slots = nullptr;           ///< They need a `plan`, which may change nothing.
};

/// Makes stored rows `x` relative, applies the table, and fills the rest of `y`'s width with zeros:
/// the bits that `gather_chunks` gives. `y` is dense, of `result_dtype(x.dtype)`.
STEPFORM_API void encode_rows(const ConstView& x, const RowTransform& transform, const View& y,
                              const Context& context = {});

/// The inverse, from the model's rows without their padding, or with `slots` from the padded ones.
/// Infinity in `y` gives NaN, so no bound turns it into a command. The forms of `affine` that take
/// a state or a plan are this too.
STEPFORM_API void decode_rows(const ConstView& y, const RowTransform& transform, const View& x,
                              const Context& context = {});

/// Takes a gradient back through the undoing of a plan: from `to_y` to `to_values`, where `values`
/// is what the table made of `x`. Those three are dense, and all float32 or all float64.
STEPFORM_API void plan_gradient(const ConstView& values, const DeltaPlan& plan,
                                const std::optional<ConstView>& state, const ConstView& to_y,
                                const View& to_values, const Context& context = {});

}  // namespace stepform
