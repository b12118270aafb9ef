#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "kernels/cpu/isa.hpp"
#include "kernels/scalar.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kGuardBytes = 64;
constexpr std::uint8_t kSentinel = 0xA5;

void store(double value, DType dtype, void* data, int64_t index) {
  kernels::with_elements(data, dtype, [&]<class T>(const T* elements) {
    T& element = const_cast<T*>(elements)[index];
    if constexpr (std::is_same_v<T, kernels::BoolByte>) {
      element.byte = value != 0 ? 1 : 0;
    } else if constexpr (std::is_integral_v<T>) {
      element = static_cast<T>(static_cast<int64_t>(value));
    } else {
      element = kernels::convert<T>(value);
    }
  });
}

Values load(const void* data, DType dtype, int64_t count) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = kernels::load_as<double>(data, dtype, i);
  return values;
}

}  // namespace

std::vector<std::string> backend_names() {
  std::vector<std::string> names{"cpu"};
  for (int isa = 0; isa < static_cast<int>(kernels::cpu::best_isa()); ++isa)
    names.push_back(std::string("cpu_") + kernels::cpu::kIsaNames[isa]);
  names.emplace_back("cuda");
  return names;
}

void BackendTest::use_own_isa() {
  for (int isa = 0; isa < std::ssize(kernels::cpu::kIsaNames); ++isa) {
    if (GetParam().ends_with(kernels::cpu::kIsaNames[isa]))
      kernels::cpu::limit_isa(static_cast<kernels::cpu::Isa>(isa));
  }
}

void BackendTest::SetUp() {
  use_own_isa();
  if (GetParam() != "cuda") return;
  const Backends found = backends();
  if (found.cuda_devices.empty()) GTEST_SKIP() << found.cuda_problem;
  // The last GPU is not the current one where there are several, which tests the device guard.
  context.device = Device::cuda(static_cast<int>(found.cuda_devices.size()) - 1);
}

void BackendTest::TearDown() { kernels::cpu::limit_isa(kernels::cpu::best_isa()); }

View BackendTest::input(const Values& values, DType dtype, const Dims& shape, int64_t shift) {
  Values shifted(shift, 0);
  shifted.insert(shifted.end(), values.begin(), values.end());
  const Array host = host_array(shifted, {std::ssize(shifted)}, dtype);
  const Array& array = arrays_.emplace_back(copy_to(host.view(), context.device));
  return {array.data<char>() + shift * size_of(dtype), dtype, shape, context.device};
}

View BackendTest::indices(const std::vector<int64_t>& values) {
  return arrays_.emplace_back(copy_to({values.data(), {std::ssize(values)}}, context.device))
      .view();
}

View BackendTest::output(DType dtype, const Dims& shape, int64_t shift) {
  const int64_t first = kGuardBytes + shift * size_of(dtype);
  const std::vector bytes(first + count_of(shape) * size_of(dtype) + kGuardBytes, kSentinel);
  const Array& array =
      arrays_.emplace_back(copy_to({bytes.data(), {std::ssize(bytes)}}, context.device));
  return {array.data<char>() + first, dtype, shape, context.device};
}

Values BackendTest::result(const View& output) {
  const int64_t bytes = output.size() * size_of(output.dtype);
  const ConstView guarded(static_cast<const std::uint8_t*>(output.data) - kGuardBytes,
                          {bytes + 2 * kGuardBytes}, output.device);
  const Array host = copy_to(guarded, Device::cpu(), context.stream);
  const auto* first = host.data<std::uint8_t>();
  EXPECT_EQ(std::count(first, first + kGuardBytes, kSentinel), kGuardBytes) << "wrote before out";
  first += kGuardBytes;
  EXPECT_EQ(std::count(first + bytes, first + bytes + kGuardBytes, kSentinel), kGuardBytes)
      << "wrote past out";
  return load(first, output.dtype, output.size());
}

int64_t count_of(const Dims& shape) { return ConstView(nullptr, DType::kBool, shape).size(); }

double rounded(double value, DType dtype) {
  alignas(8) std::array<char, 8> element{};
  store(value, dtype, element.data(), 0);
  return kernels::load_as<double>(element.data(), dtype, 0);
}

Values random_values(int64_t count, DType dtype, double low, double high, int seed) {
  std::mt19937_64 engine(count * 1000 + seed);
  std::uniform_real_distribution<double> uniform(low, high);
  Values values(count);
  for (double& value : values) {
    const double drawn = uniform(engine);
    value = rounded(dtype == DType::kBool ? std::floor(2 * (drawn - low) / (high - low)) : drawn,
                    dtype);
  }
  return values;
}

Values values_of(const ConstView& view) {
  return load(copy_to(view, Device::cpu()).data<void>(), view.dtype, view.size());
}

Array host_array(const Values& values, const Dims& shape, DType dtype) {
  Array array(dtype, shape);
  for (int64_t i = 0; i < std::ssize(values); ++i) store(values[i], dtype, array.data<void>(), i);
  return array;
}

Values strided_values(const Values& base, int64_t first, const Dims& shape, const Dims& strides) {
  Values values(count_of(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t offset = first;
    int64_t rest = i;
    for (int axis = shape.rank() - 1; axis >= 0; rest /= shape[axis--]) {
      offset += rest % shape[axis] * strides[axis];
    }
    values[i] = base.at(offset);
  }
  return values;
}

View strided_view(View base, int64_t first, const Dims& shape, const Dims& strides) {
  base.data = static_cast<const char*>(base.data) + first * size_of(base.dtype);
  base.shape = shape;
  base.strides = strides;
  return base;
}

testing::AssertionResult close(const Values& actual, const Values& expected, DType dtype,
                               double magnitude) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  // The half types add half a unit in their last place to float32's bound.
  const double bound = dtype == DType::kFloat64    ? 1e-14
                       : dtype == DType::kFloat16  ? 1e-6 + 0x1p-11
                       : dtype == DType::kBFloat16 ? 1e-6 + 0x1p-8
                                                   : 1e-6;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double scale = std::max({1.0, std::abs(expected[i]), magnitude});
    if (!std::isfinite(scale) || !(std::abs(actual[i] - expected[i]) <= bound * scale)) {
      return testing::AssertionFailure()
             << "element " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace stepform::test
