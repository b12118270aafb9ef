#pragma once

#include <chrono>

#include "kernels/stats/scan.hpp"

namespace stepform::kernels::cpu {

/// Reports no progress now and then, so that the caller can stop a long stretch of tasks.
class Heartbeat {
 public:
  explicit Heartbeat(const Progress& progress) : progress_(progress) {}

  /// Call it between tasks. Only worker 0, the caller's own thread, reports.
  void beat(int worker) {
    if (worker != 0 || !progress_ || Clock::now() < due_) return;
    progress_(0);
    due_ = Clock::now() + kInterval;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{50};

  const Progress& progress_;
  Clock::time_point due_ = Clock::now() + kInterval;
};

}  // namespace stepform::kernels::cpu
