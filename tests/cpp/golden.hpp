#pragma once

// The types of the cases that tests/golden/embed.py writes into golden_cases.hpp.

#include <string>
#include <vector>

#include "stepform/view.hpp"

namespace stepform::test {

struct GoldenArray {
  Dims shape;
  std::vector<double> values;
};

struct GoldenField {
  std::string name;
  GoldenArray array;
};

struct GoldenNormalize {
  bool inverse;
  bool quantile;
  bool per_timestamp;
  GoldenArray x;
  GoldenArray expected;  ///< Empty if the call must be refused.
};

struct GoldenHoldLast {
  std::int64_t window;
  GoldenArray x;
  GoldenArray expected;
};

}  // namespace stepform::test
