#pragma once

// The one rule for where a quantile lies, in plain data and in a mixture.

#include <cstdint>
#include <iterator>
#include <span>

namespace stepform::host {

/// How many of one source's keys lie below a range, and how many in it.
struct Counted {
  std::int64_t below = 0;
  std::int64_t inside = 0;
};

/// The wanted key is the least that, with all the keys before it, weighs `least` or more.
///
/// Plain data is one source whose keys weigh 1. In a mixture each weighs its source's share over
/// its source's count. The weight is always summed anew from whole counts, in the sources' order.
/// So it never falls as a count rises, and every search gives the same key.
struct Goal {
  std::span<const double> masses;  ///< Of one key of each source.
  double least;

  /// `count(source)` gives how many keys each source has.
  template <class Count>
  double weight_of(const Count& count) const {
    double weight = 0;
    for (std::int64_t source = 0; source < std::ssize(masses); ++source) {
      weight += masses[source] * static_cast<double>(count(source));
    }
    return weight;
  }

  template <class Count>
  bool is_met_by(const Count& count) const {
    return weight_of(count) >= least;
  }
};

}  // namespace stepform::host
