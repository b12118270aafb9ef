#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "host/tokens/token_chunker.hpp"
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

/// A zero is the id 13, two zeros are 14, and a one is 7 and then 9.
FastTokenizer fast_of_zeros_and_ones() {
  fuzz::Choices choose("\x02\x07\x08\x0D\x0D");
  return FastTokenizer::from_value(fuzz::fast_tokenizer_files(choose));
}

TEST(FastTokens, AreTheSameOnAnyNumberOfThreadsAndDecodeOrSayWhyNot) {
  const FastTokenizer fast = fast_of_zeros_and_ones();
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

TEST(CodecTokens, BecomeCommandsOrAreRefused) {
  Recipe recipe;
  recipe.options.actions = {.mode = Scaling::kIdentity,
                            .quantiles = std::array{0.0, 1.0},
                            .slots = {3, 0, 1},
                            .tokens = fast_of_zeros_and_ones()};
  recipe.options.state.tokens = BinTokenizer();
  recipe.options.delta.dimensions = {true};
  recipe.actions.width = 3;
  recipe.state.width = 1;
  const Codec codec(Recipe::from_value(recipe.to_value()));
  const Array state = host_array({0.5}, {1});
  const Array chunk = host_array({1.5, 0, 0}, {1, 3});
  EXPECT_EQ(values_of(codec.encode_state_tokens(state.view()).ids.view()), Values{192});
  const Array ids = codec.encode_tokens(chunk.view(), state.view()).ids;
  EXPECT_EQ(values_of(ids.view()), (Values{7, 9, 14}));
  EXPECT_EQ(values_of(codec.chunks_of_tokens(ids.view()).view()), (Values{0, 0, 0, 1}));
  EXPECT_EQ(values_of(codec.decode_tokens(ids.view(), state.view()).view()), (Values{1.5, 0, 0}));
  ids.data<std::int32_t>()[2] = 13;
  EXPECT_ERROR(DataError, "spells 2 coefficients", codec.decode_tokens(ids.view(), state.view()));
}

class BatchTokens : public BackendTest {
 protected:
  /// Of two frames, all 0 and all 1, as the actions and as the state.
  host::TokenChunker source(int64_t width, const host::TokenOptions& tokens) {
    Values rows(2 * width);
    std::fill_n(rows.begin() + width, width, 1);
    const View view = input(rows, DType::kFloat32, {2, width});
    return {
        {view, view, indices({0, 2})}, {.pad_to = 4, .dtype = DType::kFloat16}, tokens, context};
  }

  /// Frames 0 and 1 of the first source go to rows 2 and 0, and frame 1 of the second to row 1.
  std::map<std::string, Values> mixed(int64_t first_width, const host::TokenOptions& tokens) {
    const host::TokenChunker first = source(first_width, tokens);
    const host::TokenChunker second = source(2, tokens);
    const std::array<host::TokenSource, 2> sources{{{&first, 2}, {&second, 1}}};
    std::map<std::string, View> outputs;
    const auto add = [&](const char* key, const Dims& shape) {
      return outputs[key] = output(DType::kInt32, shape);
    };
    host::cut_tokens(sources, indices({0, 1, 1}), indices({2, 0, 1}), add, context);
    std::map<std::string, Values> results;
    for (const auto& [key, view] : outputs) results[key] = result(view);
    return results;
  }
};

STEPFORM_BACKEND_SUITE(BatchTokens);

TEST_P(BatchTokens, GoToTheirRowsWithoutThePadding) {
  using Results = std::map<std::string, Values>;
  constexpr double kNone = BinTokenizer::kNoBin;
  const Values bins{255, 255, 255, 255, 128, 128};
  EXPECT_EQ(mixed(2, {{BinTokenizer(), std::nullopt}, {}}), (Results{{"action_tokens", bins}}));
  EXPECT_EQ(mixed(2, {{std::nullopt, BinTokenizer()}, {}}), (Results{{"state_tokens", bins}}));
  EXPECT_EQ(mixed(1, {{fast_of_zeros_and_ones(), BinTokenizer()}, {}}),
            (Results{{"action_tokens", {7, 9, -1, -1, 7, 9, 7, 9, 13, -1, -1, -1}},
                     {"action_token_counts", {2, 4, 1}},
                     {"state_tokens", {255, kNone, 255, 255, 128, kNone}}}));
}

}  // namespace
}  // namespace stepform::test
