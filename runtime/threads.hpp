#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "stepform/context.hpp"

namespace stepform::runtime {

/// Waking a thread takes about as long as writing this much, so none is woken for less.
inline constexpr int64_t kMinBytesPerThread = int64_t{512} << 10;

int default_threads();
void set_default_threads(int threads);

inline int thread_limit(const Context& context) {
  return context.threads > 0 ? context.threads : default_threads();
}

/// Runs `task(index, worker)` for each index in `[0, count)`, with `worker < threads` and no two
/// concurrent calls sharing a worker. Rethrows the first exception, after skipping what is left.
/// The caller is worker 0, and does everything itself while another call has the pool.
void run_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& task);

/// Splits `[0, count)` into one range per thread that is worth waking, for `body(begin, end)`.
template <class Body>
void parallel_ranges(int64_t count, int64_t total_bytes, const Context& context, const Body& body) {
  const int64_t useful = std::min(count, total_bytes / kMinBytesPerThread);
  const int64_t threads = useful < 2 ? 1 : std::min<int64_t>(useful, thread_limit(context));
  if (threads == 1) return body(int64_t{0}, count);
  const int64_t share = (count + threads - 1) / threads;
  run_tasks((count + share - 1) / share, static_cast<int>(threads),
            [&](int64_t index, int /*worker*/) {
              body(index * share, std::min(count, (index + 1) * share));
            });
}

}  // namespace stepform::runtime
