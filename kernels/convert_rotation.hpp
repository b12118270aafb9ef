#pragma once

#include "kernels/layout.hpp"
#include "kernels/matrix.hpp"
#include "kernels/rotation/form.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

struct ConvertRotationArgs {
  Matrix x;  ///< Where its rows start is up to `rows`.
  Layout rows;
  Form source;
  Form target;
  void* y;
  DType y_dtype;
};

namespace cpu {
void convert_rotation(const ConvertRotationArgs& args, const Context& context);
}
namespace cuda {
void convert_rotation(const ConvertRotationArgs& args, const Context& context);
}

}  // namespace stepform::kernels
