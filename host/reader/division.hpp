#pragma once

// Fits a dataset into a memory budget: which sources stay in memory, and how large a shard is.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/reader/budget.hpp"

namespace stepform::host {

/// Takes the sources from the smallest up. They are held while they fit, and the rest stream: they
/// take turns in the memory that is left.
class STEPFORM_API Division {
 public:
  /// `device` works on the shards. If other processes do that, it stands for each one's own, and
  /// they want a source in at least `shared_in` shards.
  Division(const Budget& budget, Device device, bool is_resumable = false,
           std::optional<std::int64_t> shared_in = {});

  Device device() const { return device_; }
  /// Sources that are all held may yet go to a GPU, once their size shows that it pays.
  void set_device(Device device) { device_ = device; }
  /// Where held sources are read to. A resumed run digests its shards, on the host.
  Device landing() const { return is_resumable_ ? Device{} : device_; }

  /// The most frames that the next source may have, if it is to be held.
  std::int64_t room(const FrameCost& cost, bool through_host) const;
  /// The next source has been read, and has so many float32 values in all.
  void hold(std::int64_t values);
  /// The next source streams, and so do all after it. Says so, if its `longest` episode, which no
  /// shard divides, breaks the budget.
  std::string stream(const FrameCost& cost, std::int64_t longest);

  /// The most frames in a shard of a source that streams.
  std::int64_t streamed_shard(const FrameCost& cost, std::int64_t frames) const;
  /// The same for one that is held, with so many values in a frame.
  std::int64_t held_shard(std::int64_t frames, std::int64_t values, Device held_on) const;

 private:
  std::int64_t streamed_room(const FrameCost& cost) const;

  Budget budget_;
  Budget left_;
  Device device_;
  bool is_resumable_;
  std::optional<std::int64_t> shared_in_;
  bool may_hold_;
};

/// Where episodes with these offsets are cut into runs of at most `most_frames`: each run's first
/// episode, and the end of the last. Only a single episode may be longer. There is always a run.
STEPFORM_API std::vector<std::int64_t> cut_episodes(std::span<const std::int64_t> offsets,
                                                    std::int64_t most_frames);

/// Why so many frames cannot be sorted into shards on a disk with `free` bytes. Empty if they can.
STEPFORM_API std::string spill_problem(std::int64_t frames, const FrameCost& cost,
                                       std::int64_t free);

/// Throws `DataError` for corpora that do not fit the `free` bytes, which are unset if an
/// allocation has failed. A stream has no known `frames`.
[[noreturn]] STEPFORM_API void refuse_too_large(const std::vector<std::string>& corpora,
                                                std::optional<std::int64_t> frames,
                                                const FrameCost& cost,
                                                std::optional<std::int64_t> free);

}  // namespace stepform::host
