#pragma once

// Rotations among the commands that the recipe does not declare. Such an angle wraps, and such a
// rotation vector turns round, and halfway between the numbers on either side lies the far side.

#include <cstdint>
#include <vector>

#include "stepform/recipe.hpp"

namespace stepform::host {

class Flips {
 public:
  /// Rows whose `column` differs by less than `jump` have no flip in it.
  struct Watched {
    std::int64_t column;
    double jump;
  };

  /// Finds the columns whose fitted values may be such rotations. Throws `DataError` for a
  /// quaternion that changes its sign, unless the recipe accepts that.
  explicit Flips(const Recipe& recipe);

  const std::vector<Watched>& watched() const { return watched_; }

  /// Rewrites each rotation in `row` that has flipped against `other`, in its form beside that.
  void bring_near(double* row, const double* other) const;

 private:
  /// An angle, or the three columns of a rotation vector.
  struct Turn {
    std::int64_t at;
    std::int64_t count;
    double period;
    double reach;  ///< Its other form is taken only if that comes so near.
  };

  std::vector<Turn> turns_;
  std::vector<Watched> watched_;
};

}  // namespace stepform::host
