#pragma once

#include <cstdint>
#include <vector>

#include "kernels/rotation/form.hpp"
#include "stepform/resample.hpp"

namespace stepform::host {

/// The dimensions that are flagged. Throws `ArgumentError`, naming the option, for one past
/// `width`.
std::vector<std::int64_t> flagged_dimensions(const char* name, const std::vector<bool>& flags,
                                             std::int64_t width);

/// Interpolates one track's rows. Its results are written in the way that their sources are, as a
/// model may see them unconverted: with the same sign, and in the same range.
class Interpolator {
 public:
  /// `name` is the option's, for errors. `has_rounding` is as a `Resampling`'s.
  Interpolator(const char* name, const Interpolation& interpolation, std::int64_t row_width,
               bool has_rounding);

  /// Writes the flagged dimensions of the row that lies `share` of the way between two others.
  void operator()(const float* from, const float* to, double share, float* out) const;

  /// Throws `DataError` if a rotation that is not declared wraps or changes sign between the rows:
  /// a straight line would pass through values that the robot never had.
  void check_step(const float* from, const float* to) const;

 private:
  struct Turn {
    std::int64_t column;
    kernels::Form form;
  };

  const char* name_;
  std::int64_t rounding_at_;  // 0 if the rows have none.
  std::vector<std::int64_t> lines_;
  std::vector<Angle> angles_;
  std::vector<Turn> rotations_;
};

}  // namespace stepform::host
