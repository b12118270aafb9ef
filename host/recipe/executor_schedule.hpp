#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "host/recipe/executor_flips.hpp"
#include "kernels/rotation/quaternion.hpp"
#include "stepform/executor.hpp"

namespace stepform::host {

/// An executor's decoded chunks, and the rules that merge them. It knows nothing of a model's units
/// or of threads.
class Schedule {
 public:
  /// Before any tick.
  static constexpr double kNever = -std::numeric_limits<double>::infinity();

  /// What one chunk gives to a command.
  struct Share {
    const double* chunk;
    std::int64_t step;  ///< The last that is due.
    double fraction;    ///< Of the way from it to the next.
    double weight;
  };

  /// The memory that `merge` works in. Threads that merge at once need one each.
  struct Workspace {
    std::vector<Share> shares;
    std::vector<double> command;
    std::vector<double> row;
  };

  /// Holds the newest `capacity` chunks, of `width` stored columns.
  Schedule(const Recipe& recipe, std::int64_t width, const ExecutorOptions& options,
           std::int64_t capacity);

  Workspace workspace() const;

  /// Copies dense commands `[horizon, width]` to a spare place, which `merge` does not read.
  void stage(const ConstView& commands);
  /// Makes those the chunk for `tick`, without copying them.
  void link(std::int64_t tick, double last_commanded);
  /// Notes that the chunk for `tick` is not held, so that no tick is merged without it.
  void forget(std::int64_t tick);
  void clear();

  bool covers(double tick) const;
  /// Leaves the command for a tick that is covered in `workspace.command`.
  void merge(double tick, Workspace& workspace) const;
  /// Makes the increments of that command, which are a whole step's, those of one tick.
  void share_out_increments(Workspace& workspace) const;
  /// Throws `FrameError`, with the reason why `tick` is not covered.
  [[noreturn]] void refuse(double tick) const;

 private:
  using Quaternion = kernels::Quaternion<double>;

  struct Chunk {
    std::int64_t start;  ///< The tick of its first step.
    double fades_in_from;
    /// `[horizon, width]`, then its rotations as quaternions `[poses, horizon, 4]`, and then the
    /// least and the largest value of each column that may flip.
    double* values;
  };
  using Chunks = std::vector<Chunk>;
  using Shares = std::span<const Share>;

  /// The first chunk that starts after `tick`.
  Chunks::const_iterator after(double tick) const;
  /// Returns those of `shares` that it has filled, the newest first.
  Shares find_shares(double tick, std::span<Share> shares) const;
  void mean_of_rows(Shares shares, double* command) const;
  /// Makes that mean the one of the rows' forms beside the newest.
  void undo_flips(Shares shares, Workspace& workspace) const;
  /// Whether the staged chunk has a jump in a column that may flip: in itself, or against another.
  bool stage_extremes();
  double mean_of_angle(Shares shares, const Angle& angle) const;
  Quaternion mean_of_rotation(Shares shares, std::int64_t pose) const;
  const double* row_of(const Share& share) const { return share.chunk + share.step * width_; }
  std::int64_t quaternion_at(std::int64_t pose, std::int64_t step) const {
    return horizon_ * width_ + 4 * (pose * horizon_ + step);
  }

  ExecutorOptions options_;
  std::int64_t horizon_;
  std::int64_t first_step_;
  std::int64_t stride_;
  std::int64_t duration_;  ///< The ticks from a chunk's first step to its last.
  std::int64_t width_;
  std::int64_t capacity_;
  std::vector<Pose> poses_;
  std::vector<Angle> angles_;
  Flips flips_;
  std::vector<std::int64_t> binary_columns_;
  std::vector<std::int64_t> summed_columns_;
  double summed_ticks_;                   ///< Those whose increments a step adds up.
  std::vector<double> decayed_;           ///< `exp(-|decay| * i)`, which cannot overflow.
  std::vector<double> total_weights_{0};  ///< Of so many of those.

  std::vector<double> memory_;
  std::vector<double*> spare_;  ///< Never empty. The last is where `stage` writes.
  Chunks chunks_;               ///< The oldest first.
  double forgotten_until_ = kNever;
  bool staged_may_flip_ = false;
  double may_flip_until_ = kNever;  ///< Commands for later ticks pay nothing for flips.
};

}  // namespace stepform::host
