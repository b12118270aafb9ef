#pragma once

// The fixture that runs each case on every back end, and arrays that live on it.

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "stepform/stepform.hpp"

namespace stepform::test {

using std::int64_t;
using Values = std::vector<double>;

inline const std::vector kFloatingDTypes{DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                         DType::kBFloat16};

/// "cpu", each lesser instruction set that the processor has, such as "cpu_baseline", and "cuda".
/// The last is the harness in a harness build, and is skipped where there is no GPU.
std::vector<std::string> backend_names();

class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;
  /// Makes the CPU kernels use this back end's instruction set.
  void use_own_isa();

  /// An input, `shift` elements past a 16-byte boundary. It ends where its allocation does, so that
  /// a sanitizer sees any read past it, and it lives until the test ends or `forget` is called.
  View input(const Values& values, DType dtype, const Dims& shape, int64_t shift = 0);
  View indices(const std::vector<int64_t>& values);
  /// An output with sentinels on both sides.
  View output(DType dtype, const Dims& shape, int64_t shift = 0);
  /// Reads an output back, and fails the test if a sentinel changed.
  Values result(const View& output);
  void forget() { arrays_.clear(); }

  Context context;

 private:
  std::vector<Array> arrays_;
};

#define STEPFORM_BACKEND_SUITE(Suite)                                   \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(backend_names()), \
                           [](const auto& backend) { return backend.param; })

int64_t count_of(const Dims& shape);

/// Seeded values in `[low, high)` that `dtype` holds exactly.
Values random_values(int64_t count, DType dtype, double low = -4, double high = 4, int seed = 0);

double rounded(double value, DType dtype);

/// The dense contents of a view on any device.
Values values_of(const ConstView& view);

Array host_array(const Values& values, const Dims& shape, DType dtype = DType::kFloat64);

/// The elements of `base` that a strided view of it shows, in row-major order.
Values strided_values(const Values& base, int64_t first, const Dims& shape, const Dims& strides);
View strided_view(View base, int64_t first, const Dims& shape, const Dims& strides);

/// Within the documented bound for `dtype`, relative to `max(1, |expected|, magnitude)`.
/// NaN matches NaN.
testing::AssertionResult close(const Values& actual, const Values& expected, DType dtype,
                               double magnitude = 0);

/// The message of the `Error` that `call` throws, or "no error".
template <class Error>
std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_ERROR(Error, text, ...)            \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, \
                      ::stepform::test::error_of<Error>([&] { __VA_ARGS__; }))

}  // namespace stepform::test
