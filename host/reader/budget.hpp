#pragma once

// How much of a dataset fits the memory.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/stats_passes.hpp"

namespace stepform::host {

/// This comes out of the allowance beyond the budget, which also covers the interpreter and Arrow.
inline constexpr std::int64_t kLeastWorkspace = std::int64_t{64} << 20;

/// What reading a source takes for each stored frame.
struct FrameCost {
  std::int64_t values = 1;  ///< As float32.
  bool is_prepared = false;
  double growth = 0;  ///< The new frames that resampling makes of it.

  /// Of data at these `rates`, where they are known, that is resampled to any `fps`.
  STEPFORM_API static double growth_of(std::optional<double> fps,
                                       const std::vector<std::optional<double>>& rates);
  /// Once it is read.
  STEPFORM_API std::int64_t held_bytes() const;
};

/// A quarter of the memory is the statistics' workspace, and the rest holds episodes. On a GPU it
/// is at most half of the free memory, and by default that half.
class STEPFORM_API Budget {
 public:
  /// `size` is such as "4GiB" or "500MB". `free_memory` takes a GPU's index.
  Budget(const std::optional<std::string>& size, std::function<std::int64_t(int)> free_memory);

  /// What is left for other episodes while so many bytes of them are held on the device.
  Budget less(std::int64_t bytes, Device device) const;

  std::int64_t workspace(Device device, std::int64_t sources) const;
  std::int64_t episodes(Device device) const { return on(device) / 4 * 3; }

  /// How many frames can be read to the device, if need be `through_host`.
  std::int64_t frames(const FrameCost& cost, Device device, bool through_host) const;

 private:
  std::int64_t on(Device device) const;

  std::int64_t total_;
  bool is_default_;
  std::function<std::int64_t(int)> free_memory_;
};

/// The bytes that this process can still take before Linux, or its container, ends it.
STEPFORM_API std::int64_t available_memory();

struct SampleSize {
  std::int64_t frames = 0;
  std::int64_t worth = 0;       ///< It may cost a part of reading so many frames.
  std::int64_t stands_for = 0;  ///< The source's frames, once they are resampled.
};

/// For a source that streams, among all the shards. A small one with a large share gets many
/// frames.
STEPFORM_API SampleSize sample_size(const std::vector<ShardSize>& shards, std::size_t source,
                                    double share, const FrameCost& cost);

}  // namespace stepform::host
