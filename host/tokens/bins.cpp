#include <algorithm>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/tokens/arguments.hpp"
#include "host/tokens/bins.hpp"

namespace stepform {

void BinTokenizer::encode(const ConstView& x, const View& ids, const Context& context) const {
  const std::int64_t size = host::check_input("x", x, context);
  host::check_dense("out", ids, DType::kInt32, x.shape, context);
  host::check_apart("out", ids, "x", x);
  if (size == 0) return;
  const kernels::BinsArgs args{x.data, x.dtype, kernels::Layout(x, 0, x.rank()),
                               host::edges_of(convention_), ids.mutable_data()};
  if (context.device.is_cuda()) return kernels::cuda::encode_bins(args, context);
  if (kernels::cpu::encode_bins(args, context)) return;
  const auto* out = static_cast<const std::int32_t*>(ids.data);
  const std::int64_t bad = std::find(out, out + size, kNoBin) - out;
  host::fail<DataError>(host::place_in("x", x.shape, x.rank(), bad),
                        " is NaN, which no token stands for");
}

void BinTokenizer::decode(const ConstView& ids, const View& x, const Context& context) const {
  const std::int64_t size = host::check_input("ids", ids, context);
  host::check_integers("ids", ids);
  host::check_dense("out", x, DType::kFloat32, ids.shape, context);
  host::check_apart("out", x, "ids", ids);
  if (size == 0) return;
  const kernels::BinsArgs args{ids.data, ids.dtype, kernels::Layout(ids, 0, ids.rank()),
                               host::edges_of(convention_), x.mutable_data()};
  if (context.device.is_cuda()) return kernels::cuda::decode_bins(args, context);
  if (kernels::cpu::decode_bins(args, context)) return;
  const auto* out = static_cast<const float*>(x.data);
  const std::int64_t bad =
      std::find_if(out, out + size, [](float middle) { return std::isnan(middle); }) - out;
  host::fail<DataError>(
      host::place_in("ids", ids.shape, ids.rank(), bad), " is ",
      kernels::load_as<double>(ids.data, ids.dtype, args.elements.offset(bad)),
      ", but the bins' ids are from ", args.edges.least_id, " to ", args.edges.most_id(),
      convention_ == Bins::kOpenvla ? ": subtract OpenVLA's own ids from its vocabulary's size"
                                    : "");
}

}  // namespace stepform
