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
  std::vector<Episode> runs{};
  std::vector<int64_t> single_rows{};  ///< Those of runs too short to be worth a call to copy.

  void add(Episode rows) {
    if (rows.end - rows.begin >= 8) return runs.push_back(rows);
    for (int64_t row = rows.begin; row < rows.end; ++row) single_rows.push_back(row);
  }
};

/// Whether the series' starts come in runs so long that a shared scan beats one of each step.
bool sharing_pays(const Series& series);

/// The rows of a slab's own `frames`. The first class counts once at every step, and may be empty.
/// A row is in a class for each run of starts that reaches it, and an episode's first and last rows
/// are in further ones if they pad.
std::vector<RowClass> classify_rows(const Series& series, Episode frames);

/// Scans all the steps of a part, which reads no state. All of them have the same intervals.
void scan_shared(const SlabColumns& columns, const Part& part, const std::vector<RowClass>& classes,
                 const Plan& plan, const ScanOutput& out);

}  // namespace stepform::kernels::cpu
