#pragma once

#include "kernels/divider.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// No axis is empty.
struct AddProductsArgs {
  const double* chunks;
  const double* mean;
  const uint8_t* left_out;
  double* products;
  int64_t batch;
  int cells;
  int horizon;
  Divider<int> width;

  STEPFORM_SHARED double centred(int64_t chunk, int cell) const {
    if (left_out[chunk * horizon + width.divide(cell).quotient] != 0) return 0;
    return chunks[chunk * cells + cell] - mean[cell];
  }

  STEPFORM_SHARED double& product(int64_t row, int64_t column) const {
    return products[row * cells + column];
  }
};

namespace cpu {
void add_products(const AddProductsArgs& args, const Context& context);
}
namespace cuda {
void add_products(const AddProductsArgs& args, const Context& context);
}

}  // namespace stepform::kernels
