#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/context.hpp"
#include "stepform/delta.hpp"
#include "stepform/export.hpp"
#include "stepform/norm_stats.hpp"
#include "stepform/table.hpp"
#include "stepform/view.hpp"

namespace stepform {

struct NormalizerOptions {
  Mode mode = Mode::kMeanStd;
  bool per_timestamp = false;
  Convention convention = Convention::kOpenpi;
  std::array<double, 2> quantiles{0.01, 0.99};
  std::optional<double> clip{};
  /// Under `kOpenvla` the default is the statistics' own field "mask", if they have one.
  std::optional<std::vector<bool>> mask{};
  std::optional<double> min_spread{};
  std::optional<double> eps{};
  /// Leading dimensions that are `x > 0.5`, as 0 or 1, in both directions.
  std::vector<bool> binary{};
  std::optional<double> clip_output{};  ///< Clamps what is unnormalized to this magnitude, first.
};

/// Statistics and options, applied through `affine`. Safe to share between threads.
///
/// The first call for a width, dtype, delta and device prepares a table, which allocates and waits
/// for its upload. Later calls are one launch, and can be captured in a CUDA graph. On the host
/// they allocate nothing for one chunk.
class STEPFORM_API Normalizer {
 public:
  /// Throws if a field that the options need is missing, misshapen or not finite.
  explicit Normalizer(const NormStats& stats, const NormalizerOptions& options = {});

  /// A normalizer that is `other` on the dimensions that `flags` has true, and this one elsewhere.
  /// The two must have statistics of one shape.
  Normalizer except_on(const std::vector<bool>& flags, const Normalizer& other) const;

  /// A normalizer under which anything, on a dimension that has a value, normalizes to what that
  /// value does. The inverse stays as it is.
  Normalizer with_constants(const std::vector<std::optional<double>>& values) const;

  /// The dimensions that the statistics have.
  std::int64_t width() const;
  /// Whether data with no step axis can be normalized.
  bool has_pooled_fields() const;

  /// `x` is `[..., steps, width]` or `[width]`; `y` is as `affine` takes it.
  void normalize(const ConstView& x, const View& y, const Context& context = {}) const;

  /// The inverse. An `x` narrower than `y` takes its first columns, which cuts a model's padding.
  /// Infinity in `y` gives NaN.
  void unnormalize(const ConstView& y, const View& x, const Context& context = {}) const;

  /// The inverse, which also adds `state` (`[..., S]`) back on the delta dimensions, and undoes
  /// poses and angles. `x` is then as the actions are stored, and `y` has at least its
  /// `model_width`.
  void unnormalize(const ConstView& y, const ConstView& state, const Delta& delta, const View& x,
                   const Context& context = {}) const;

  /// The same, for poses that are all `kAbsolute`, and need no state.
  void unnormalize(const ConstView& y, const Delta& delta, const View& x,
                   const Context& context = {}) const;

  /// Stored `chunks` as a `Chunker` gives them: relative to `state`, normalized, and padded with
  /// zeros to the width of `y`. Their first row is step `step` of per-timestamp statistics.
  /// `slots`, if there are any, are the columns of `y` that the dimensions go to.
  void encode(const ConstView& chunks, const std::optional<ConstView>& state, const Delta& delta,
              const View& y, std::int64_t step = 0, const Context& context = {},
              const std::vector<std::int64_t>& slots = {}) const;

  /// The inverse. Columns and steps of `y` that `chunks` has no room for are a model's padding.
  void decode(const ConstView& y, const std::optional<ConstView>& state, const Delta& delta,
              const View& chunks, std::int64_t step = 0, const Context& context = {},
              const std::vector<std::int64_t>& slots = {}) const;

  /// The table for data of `width` columns, which is per-timestamp if the options ask for that and
  /// the data has steps. It lives as long as this normalizer or a copy of it.
  const Array& table(Direction direction, bool has_steps, std::int64_t width, DType dtype,
                     const Context& context = {}) const;

 private:
  struct Shared;
  /// A copy that has prepared nothing, and so may be changed.
  Normalizer unprepared() const;

  std::shared_ptr<Shared> shared_;
};

}  // namespace stepform
