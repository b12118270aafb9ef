#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace stepform::host {

/// Whether any of the values is so large that float32 may be too coarse for it.
bool has_large_values(std::span<const float> values);

/// How much of the movement of each dimension of one episode float32 loses.
class RoundingLoss {
 public:
  /// Takes the episode's next rows.
  void add(std::span<const double> values, std::int64_t width);

  /// Throws `DataError`, naming `place`, if that is too much, unless "precision" is accepted.
  void check(const std::string& place, const std::vector<std::string>& accept) const;

 private:
  struct Dimension {
    double last = 0;  // 0 before the first large value.
    double moved = 0;
    double lost = 0;
    std::int64_t steps = 0;
  };

  std::vector<Dimension> dimensions_;
};

}  // namespace stepform::host
