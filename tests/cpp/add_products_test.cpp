#include <cmath>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

class AddProducts : public BackendTest {};

STEPFORM_BACKEND_SUITE(AddProducts);

TEST_P(AddProducts, AddsTheChunksInOrderToWhatIsThere) {
  // On a GPU the last has four squares, and two rounds of chunks.
  for (const Dims& shape : {Dims{1, 1, 1}, Dims{0, 2, 3}, Dims{5, 3, 4}, Dims{19, 10, 7}}) {
    const int64_t cells = shape[1] * shape[2];
    Values chunks = random_values(count_of(shape), DType::kFloat64, 996, 1004);
    const Values mean = random_values(cells, DType::kFloat64, 999, 1001, 1);
    Values left_out(shape[0] * shape[1]);
    for (int64_t row = 2; row < std::ssize(left_out); row += 7) {
      left_out[row] = 1;
      chunks[row * shape[2]] = NAN;
    }
    const auto centred = [&](int64_t chunk, int64_t cell) {
      const int64_t at = chunk * cells + cell;
      return left_out[at / shape[2]] != 0 ? 0 : chunks[at] - mean[cell];
    };
    Values expected(cells * cells, 0.5);
    const View products = input(expected, DType::kFloat64, {cells, cells});
    for (int64_t i = 0; i < cells * cells; ++i) {
      for (int64_t chunk = 0; chunk < shape[0]; ++chunk)
        expected[i] = std::fma(centred(chunk, i / cells), centred(chunk, i % cells), expected[i]);
    }
    add_products(input(chunks, DType::kFloat64, shape),
                 input(mean, DType::kFloat64, {shape[1], shape[2]}),
                 input(left_out, DType::kBool, {shape[0], shape[1]}), products, context);
    EXPECT_EQ(values_of(products), expected);
  }
}

TEST_P(AddProducts, RefusesWhatDoesNotFit) {
  const View chunks = input({1, 2}, DType::kFloat64, {1, 1, 2});
  const View mean = input({1, 2}, DType::kFloat64, {1, 2});
  const View flags = input({0}, DType::kBool, {1, 1});
  const View products = output(DType::kFloat64, {2, 2});
  EXPECT_ERROR(ArgumentError, "[batch, horizon, width]",
               add_products(mean, mean, flags, products, context));
  EXPECT_ERROR(ArgumentError, "mean must", add_products(chunks, chunks, flags, products, context));
  EXPECT_ERROR(DTypeError, "left_out must", add_products(chunks, mean, mean, products, context));
  EXPECT_ERROR(ArgumentError, "products must", add_products(chunks, mean, flags, mean, context));
}

}  // namespace
}  // namespace stepform::test
