#include "host/checks.hpp"
#include "host/message.hpp"
#include "kernels/add_products.hpp"
#include "stepform/add_products.hpp"

namespace stepform {

void add_products(const ConstView& chunks, const ConstView& mean, const ConstView& left_out,
                  const View& products, const Context& context) {
  const Dims& shape = chunks.shape;
  if (shape.rank() != 3) host::fail("chunks must be [batch, horizon, width], not ", shape);
  host::check_dense("chunks", chunks, DType::kFloat64, shape, context);
  host::check_dense("mean", mean, DType::kFloat64, {shape[1], shape[2]}, context);
  host::check_dense("left_out", left_out, DType::kBool, {shape[0], shape[1]}, context);
  // The bytes of their square fit 64 bits, so the cells fit 32.
  const std::int64_t cells = mean.size();
  host::check_dense("products", products, DType::kFloat64, {cells, cells}, context);
  host::check_apart("products", products, "chunks", chunks);
  host::check_apart("products", products, "mean", mean);
  host::check_apart("products", products, "left_out", left_out);
  if (chunks.size() == 0) return;

  const kernels::AddProductsArgs args{.chunks = static_cast<const double*>(chunks.data),
                                      .mean = static_cast<const double*>(mean.data),
                                      .left_out = static_cast<const std::uint8_t*>(left_out.data),
                                      .products = static_cast<double*>(products.mutable_data()),
                                      .batch = shape[0],
                                      .cells = static_cast<int>(cells),
                                      .horizon = static_cast<int>(shape[1]),
                                      .width = kernels::Divider<int>(static_cast<int>(shape[2]))};
  (context.device.is_cuda() ? kernels::cuda::add_products : kernels::cpu::add_products)(args,
                                                                                        context);
}

}  // namespace stepform
