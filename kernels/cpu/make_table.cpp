#include "kernels/make_table.hpp"

namespace stepform::kernels::cpu {

void make_table(const MakeTableArgs& args, const Context& /*context*/) {
  for (int64_t step = 0; step < args.steps; ++step) {
    for (int64_t column = 0; column < args.width; ++column) fill_cell(args, step, column);
  }
}

}  // namespace stepform::kernels::cpu
