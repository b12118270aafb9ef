#pragma once

#include <optional>
#include <span>
#include <vector>

#include "host/stats/bytes.hpp"
#include "kernels/stats/scan.hpp"
#include "stepform/array.hpp"

namespace stepform::host {

/// What a pass has found so far. Its size depends on the plan alone, and two of them add up.
class Tally {
 public:
  explicit Tally(const kernels::Plan& plan);

  /// Where a scan on the context's device adds. A tally uses at most one GPU.
  kernels::ScanOutput output(const Context& context);

  void merge(const Tally& other);
  /// Brings the histograms to the host.
  void transfer(ByteStream& stream);

  const std::vector<kernels::Moments>& moments() const { return moments_; }
  /// A GPU counts only into bins, and adds nothing here.
  const kernels::IntervalCounts& counts(std::int64_t interval) const { return counts_[interval]; }
  /// The keys between an interval's ends, or nothing if there were more than it has room for.
  std::optional<std::span<kernels::Key>> collected(std::int64_t interval) const;

  std::vector<kernels::BinAnswer> find_bins(const std::vector<kernels::BinQuery>& queries,
                                            const Context& context);

 private:
  std::int64_t* host_bins();
  void add_bins(const std::optional<Array>& bins);

  const kernels::Plan* plan_;
  std::vector<kernels::Moments> moments_;
  std::vector<kernels::IntervalCounts> counts_;
  Array keys_;
  std::optional<Array> host_bins_;
  std::optional<Array> device_bins_;
};

}  // namespace stepform::host
