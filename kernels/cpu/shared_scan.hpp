#pragma once

// The scan of a dimension without delta, which reads a row once for all the steps that it counts
// at.

#include <vector>

#include "kernels/cpu/slab_columns.hpp"
#include "kernels/stats/scan.hpp"

namespace stepform::kernels::cpu {

/// Rows that count alike at every step.
struct RowClass {
  StepWeights weights;
  std::vector<Episode> runs;
};

/// The rows of a slab's own `frames`. The first class counts once at every step, and may be empty.
/// An episode's first and last rows are in a further class if they pad.
std::vector<RowClass> classify_rows(const Series& series, Episode frames);

/// Scans all the steps of a part, which reads no state. All of them have the same intervals.
void scan_shared(const SlabColumns& columns, const Part& part, const std::vector<RowClass>& classes,
                 const Plan& plan, const ScanOutput& out);

}  // namespace stepform::kernels::cpu
