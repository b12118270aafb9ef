// Stands in for every CUDA kernel in a build without nvcc.

#include "kernels/add_products.hpp"
#include "kernels/affine.hpp"
#include "kernels/affine_parts.hpp"
#include "kernels/bins.hpp"
#include "kernels/convert_rotation.hpp"
#include "kernels/gather_chunks.hpp"
#include "kernels/hold_last.hpp"
#include "kernels/make_table.hpp"
#include "kernels/mix_chunks.hpp"
#include "kernels/stats/one_pass.hpp"
#include "kernels/stats/scan.hpp"
#include "runtime/absent.hpp"

namespace stepform::kernels::cuda {

using runtime::refuse;

void add_products(const AddProductsArgs&, const Context&) { refuse(); }
void affine(const FlatAffineArgs&, const Context&) { refuse(); }
void affine(const StridedAffineArgs&, const Context&) { refuse(); }
void affine(const AffinePartsArgs&, const Context&) { refuse(); }
void parts_gradient(const PartsGradientArgs&, const Context&) { refuse(); }
void convert_rotation(const ConvertRotationArgs&, const Context&) { refuse(); }
void encode_bins(const BinsArgs&, const Context&) { refuse(); }
void decode_bins(const BinsArgs&, const Context&) { refuse(); }
std::vector<BinAnswer> find_bins(const int64_t*, const std::vector<BinQuery>&, const Context&) {
  refuse();
}
Fault scan(const Series&, const Plan&, const ScanOutput&, const Context&) { refuse(); }
std::vector<Key> sample(const Series&, const std::vector<Pick>&, int64_t, int64_t, const Context&) {
  refuse();
}
std::vector<OnePassResult> one_pass(const std::vector<OnePassPlan>&, const Context&) { refuse(); }
void gather_chunks(const GatherChunksArgs&, const Context&) { refuse(); }
void hold_last(const HoldLastArgs&, const Context&) { refuse(); }
void make_table(const MakeTableArgs&, const Context&) { refuse(); }
void scatter_rows(const ScatterRowsArgs&, const Context&) { refuse(); }

}  // namespace stepform::kernels::cuda
