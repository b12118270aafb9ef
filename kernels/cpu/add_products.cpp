#include <cmath>
#include <vector>

#include "kernels/add_products.hpp"

namespace stepform::kernels::cpu {

void add_products(const AddProductsArgs& args, const Context& /*context*/) {
  std::vector<double> x(args.cells);
  for (int64_t chunk = 0; chunk < args.batch; ++chunk) {
    for (int cell = 0; cell < args.cells; ++cell) x[cell] = args.centred(chunk, cell);
    for (int i = 0; i < args.cells; ++i) {
      for (int j = 0; j <= i; ++j) args.product(i, j) = std::fma(x[i], x[j], args.product(i, j));
    }
  }
  for (int i = 0; i < args.cells; ++i) {
    for (int j = 0; j < i; ++j) args.product(j, i) = args.product(i, j);
  }
}

}  // namespace stepform::kernels::cpu
