#pragma once

#include <cstdint>
#include <optional>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

inline constexpr std::int64_t kMaxTableCells = std::int64_t{1} << 28;

enum class Mode : std::uint8_t { kMeanStd, kQuantile, kMinMax };
enum class Convention : std::uint8_t { kOpenpi, kLerobot, kGr00t, kOpenvla, kGr00tN15 };
enum class Direction : std::uint8_t { kNormalize, kUnnormalize };

/// Which formula a table holds. docs/definitions.md gives each one.
struct Formula {
  Mode mode = Mode::kMeanStd;
  Convention convention = Convention::kOpenpi;
  Direction direction = Direction::kNormalize;
  std::optional<double> clip{};        ///< Clamps normalized values to this magnitude.
  std::optional<double> min_spread{};  ///< A cell with less spread normalizes to 0.
  std::optional<double> eps{};         ///< In place of what the convention adds to a spread.
};

/// The shape of the table for data of `width` columns, from statistics `[D]` or `[H, D]`:
/// `[planes, width]` or `[planes, H, width]`. The planes are centre, scale and offset, then the
/// lower and upper bound if the formula clamps. Throws if normalizing with `width > D`.
STEPFORM_API Dims table_shape(const Formula& formula, const Dims& statistics, std::int64_t width);

/// Fills `table`, float32 or float64 and of `table_shape`, computing in float64.
///
/// `first` and `second` are the mean and std, or the low and high end of the range, in any dtype
/// and strides. `mask`, if given, is dense with a boolean per dimension; false ones pass unchanged.
/// Where `kOpenvla` gives 0 depends on min and max, so with quantiles only a `Normalizer` does
/// that.
STEPFORM_API void make_table(const Formula& formula, const ConstView& first,
                             const ConstView& second, const ConstView* mask, const View& table,
                             const Context& context = {});

}  // namespace stepform
