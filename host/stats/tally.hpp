#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "host/stats/bytes.hpp"
#include "kernels/stats/scan.hpp"
#include "stepform/array.hpp"

namespace stepform::host {

/// What a pass has found so far. The plan bounds its size, and two of them add up.
class Tally {
 public:
  explicit Tally(const kernels::Plan& plan);

  /// What a scan must follow: the plan, with its intervals as they have narrowed here.
  const kernels::Plan& plan() const { return *plan_; }
  /// On the host: if the plan narrows, leaves each interval room for another slab.
  void make_room(const Context& context);

  /// Where a scan on the context's device adds. A tally uses at most one GPU, on which its keys and
  /// histograms stay from one scan to the next.
  kernels::ScanOutput output(const Context& context);
  /// Must come between a scan on a GPU and `collected`.
  void move_keys_to_host();

  void merge(const Tally& other);
  /// Brings the histograms to the host.
  void transfer(ByteStream& stream);

  const std::vector<kernels::Moments>& moments() const { return moments_; }
  const kernels::IntervalCounts& counts(std::int64_t interval) const { return counts_[interval]; }
  /// The keys between an interval's ends, or nothing if there were more than it has room for.
  std::optional<std::span<kernels::Key>> collected(std::int64_t interval) const;

  /// For each of the plan's `shared_room`.
  std::vector<kernels::SharedKeys>& shared() { return shared_; }

  /// All the histograms, brought to the host.
  const std::int64_t* bins();
  std::vector<kernels::BinAnswer> find_bins(const std::vector<kernels::BinQuery>& queries,
                                            const Context& context);

 private:
  std::int64_t* host_bins();
  void add_bins(const std::optional<Array>& bins);
  /// Copies the collected keys from one array of the plan's `key_count` to another, and waits.
  void copy_keys(const Array& to, const Array& from, const Context& context) const;
  /// Brings `keys_` up to date, and leaves the GPU its own.
  void read_gpu_keys() const;
  /// After the moments are merged.
  void merge_narrowed(const Tally& other, std::int64_t group, std::int64_t index);
  void transfer_ends(ByteStream& stream);
  void transfer_shared(ByteStream& stream);

  std::shared_ptr<kernels::Plan> narrowed_;  // A copy of a plan that narrows.
  const kernels::Plan* plan_;
  std::vector<kernels::Moments> moments_;
  std::vector<kernels::IntervalCounts> counts_;
  Array keys_;  // Out of date while there are `device_keys_`.
  std::optional<Array> device_keys_;
  std::vector<kernels::SharedKeys> shared_;
  std::optional<Array> host_bins_;
  std::optional<Array> device_bins_;
};

}  // namespace stepform::host
