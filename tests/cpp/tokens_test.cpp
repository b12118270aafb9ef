#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/cpp/backend.hpp"
#include "tests/fuzz/fast_vocabulary.hpp"

namespace stepform::test {
namespace {

class BinTokens : public BackendTest {};

STEPFORM_BACKEND_SUITE(BinTokens);

Values bin_edges(Bins convention) {
  Values edges(256);
  for (int k = 0; k < 256; ++k)
    edges[k] = k * (2.0 / (convention == Bins::kOpenpi ? 256 : 255)) - 1;
  return edges;
}

Values expected_bins(const Values& x, Bins convention) {
  const Values edges = bin_edges(convention);
  Values ids;
  for (const double value : x) {
    const auto count = static_cast<double>(std::ranges::upper_bound(edges, value) - edges.begin());
    ids.push_back(convention == Bins::kOpenpi ? count - 1 : std::max(count, 1.0));
  }
  return ids;
}

TEST_P(BinTokens, CountTheEdgesAtEachOneAndBesideIt) {
  for (const Bins convention : {Bins::kOpenpi, Bins::kOpenvla}) {
    for (const DType dtype : kFloatingDTypes) {
      Values x = random_values(1000, dtype, -1.1, 1.1);
      x.insert(x.end(), {-HUGE_VAL, HUGE_VAL, -0.0, -6e4, 6e4});
      for (const double edge : bin_edges(convention)) {
        const auto narrow = static_cast<float>(edge);
        x.insert(x.end(), {edge, std::nextafter(edge, -2.0), std::nextafter(edge, 2.0),
                           std::nextafter(narrow, -2.0F), std::nextafter(narrow, 2.0F)});
      }
      for (double& value : x) value = rounded(value, dtype);
      const View ids = output(DType::kInt32, {std::ssize(x)}, 1);
      BinTokenizer(convention).encode(input(x, dtype, ids.shape, 3), ids, context);
      EXPECT_EQ(result(ids), expected_bins(x, convention)) << to_string(dtype);
    }
  }
}

TEST_P(BinTokens, TakeAnyStrides) {
  const Values base = random_values(60, DType::kFloat32, -1, 1);
  const Dims shape{3, 2, 4};
  const Dims strides{-1, 30, 5};
  const View ids = output(DType::kInt32, shape);
  BinTokenizer().encode(strided_view(input(base, DType::kFloat32, {60}), 2, shape, strides), ids,
                        context);
  EXPECT_EQ(result(ids), expected_bins(strided_values(base, 2, shape, strides), Bins::kOpenpi));
}

TEST_P(BinTokens, DecodeToTheirMiddles) {
  for (const DType dtype : {DType::kInt32, DType::kInt64}) {
    const View x = output(DType::kFloat32, {4});
    BinTokenizer().decode(input({-1, 0, 128, 255}, dtype, {4}), x, context);
    EXPECT_EQ(result(x), (Values{-257 / 256., -255 / 256., 1 / 256., 255 / 256.}));
    BinTokenizer(Bins::kOpenvla).decode(input({1, 128, 255, 256}, dtype, {4}), x, context);
    EXPECT_EQ(result(x), (Values{-254 / 255.F, 0, 254 / 255.F, 254 / 255.F}));
  }
}

TEST_P(BinTokens, NeverTurnNanOrAnotherIdIntoAValue) {
  const BinTokenizer bins(Bins::kOpenvla);
  const View x = input({0, NAN}, DType::kFloat32, {1, 2});
  const View wrong = input({0, 257, 0x1p32 + 5}, DType::kInt64, {3});
  const View ids = output(DType::kInt32, x.shape);
  const View y = output(DType::kFloat32, {3});
  EXPECT_ERROR(DTypeError, "must hold integers", bins.decode(x, y, context));
  if (!context.device.is_cuda()) {
    EXPECT_ERROR(DataError, "x[0, 1] is NaN", bins.encode(x, ids, context));
    EXPECT_ERROR(DataError, "ids[0] is 0, but", bins.decode(wrong, y, context));
    return;
  }
  bins.encode(x, ids, context);
  EXPECT_EQ(result(ids), (Values{128, BinTokenizer::kNoBin}));
  bins.decode(wrong, y, context);
  EXPECT_TRUE(close(result(y), Values(3, NAN), DType::kFloat32));
}

class CosineTransform : public BackendTest {};

INSTANTIATE_TEST_SUITE_P(, CosineTransform, testing::Values("cpu", "cpu_baseline"),
                         [](const auto& backend) { return backend.param; });

TEST_P(CosineTransform, IsTheOrthonormalOne) {
  constexpr double kFineScale = 1e6;
  for (const Dims& shape : {Dims{1, 3}, Dims{2, 8}, Dims{7, 1}, Dims{16, 9}, Dims{50, 17}}) {
    const Values x = random_values(count_of(shape), DType::kFloat32);
    const auto steps = static_cast<double>(shape[0]);
    Values expected(x.size());
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t frequency = i / shape[1];
      for (int64_t step = 0; step < shape[0]; ++step) {
        const auto phase = static_cast<double>(frequency * (2 * step + 1));
        expected[i] +=
            x[step * shape[1] + i % shape[1]] * std::cos(std::numbers::pi * phase / (2 * steps));
      }
      expected[i] =
          std::rint(expected[i] * std::sqrt((frequency == 0 ? 1 : 2) / steps) * kFineScale);
    }
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const View out = output(DType::kInt32, shape);
      FastTokenizer::coefficients(input(x, dtype, shape), kFineScale, out);
      EXPECT_EQ(result(out), expected) << to_string(shape);
    }
  }
}

TEST(FastTokens, AreTheSameOnAnyNumberOfThreadsAndDecodeOrSayWhyNot) {
  fuzz::Choices choose("\x02\x07\x08\x0D\x0D");  // Merges a zero's two bytes, and then two zeros.
  const FastTokenizer fast = FastTokenizer::from_value(fuzz::fast_tokenizer_files(choose));
  const Dims shape{3000, 1, 5};
  std::vector<float> x(count_of(shape));
  for (std::size_t i = 8; i < x.size(); i += 7) x[i] = 1;
  const Tokens tokens = fast.encode({x.data(), shape}, {}, {Device::cpu(), nullptr, 3});
  const Values ids = values_of(tokens.ids.view());
  EXPECT_EQ(ids,
            values_of(fast.encode({x.data(), shape}, {}, {Device::cpu(), nullptr, 1}).ids.view()));
  EXPECT_EQ(Values(ids.begin(), ids.begin() + 4), (Values{14, 14, 13, -1}));

  std::vector<float> y(x.size());
  fast.decode(tokens.ids.view(), tokens.counts.view(), {y.data(), shape}, {},
              {Device::cpu(), nullptr, 3});
  EXPECT_EQ(y, x);
  tokens.ids.data<std::int32_t>()[0] = 13;
  EXPECT_ERROR(DataError, "ids[0] spells 4 coefficients, but a chunk has 5",
               fast.decode(tokens.ids.view(), std::nullopt, {y.data(), shape}));
}

}  // namespace
}  // namespace stepform::test
