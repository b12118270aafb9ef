#pragma once

#include "kernels/bins.hpp"
#include "stepform/tokens.hpp"

namespace stepform::host {

static_assert(kernels::BinEdges::kNoBin == BinTokenizer::kNoBin);

constexpr kernels::BinEdges edges_of(Bins convention) {
  return convention == Bins::kOpenvla ? kernels::BinEdges{255, 0, 1, 2.0 / 255}
                                      : kernels::BinEdges{256, -1, -1, 2.0 / 256};
}

}  // namespace stepform::host
