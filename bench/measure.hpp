#pragma once

// Benchmarks are named kernel/cuda:0|1/..., and report bytes per second, reads and writes counted.

#include <benchmark/benchmark.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "bench/gpu_timer.hpp"
#include "stepform/stepform.hpp"

namespace stepform::bench {

using std::int64_t;

inline const std::vector<int64_t> kWidths{7, 14, 23, 32};
inline constexpr int64_t kHorizon = 50;

/// {0}, and 1 too if there is a GPU: the values of every benchmark's first argument.
std::vector<int64_t> devices();

/// Registers a benchmark that calls `measure`, on each of `on`, for every width and size.
void register_sweep(const std::string& name, const std::function<void(benchmark::State&)>& function,
                    const std::string& size_name, const std::vector<int64_t>& sizes,
                    const std::vector<int64_t>& on = devices());

/// One CPU thread, or the first GPU.
Context context_of(const benchmark::State& state);

/// Several times the largest L2 cache: by the time a GPU reads a byte again, it has left the cache.
inline constexpr int64_t kColdBytes = int64_t{256} << 20;

/// How many arrays of `bytes` the calls take turns on: one on the CPU, and `kColdBytes` on a GPU.
int64_t turns(const Context& context, int64_t bytes);

/// The part of an array `[turns, ...]` for a call.
View turn_of(const Array& array, int64_t call);

/// Values between 1 and 2, in any floating dtype.
Array filled(DType dtype, const Dims& shape, Device device);

/// The offsets of episodes of 500 frames.
Array episode_offsets(int64_t frames, Device device);

/// What a kernel is compared with, on its own output.
enum class Baseline : std::uint8_t { kCopy, kFill };

/// Times `kernel`, which moves `bytes`, turn about with a plain copy from `source` to `out` or a
/// fill of `out`, which is `[turns, ...]`. The counter "of_copy" or "of_fill" is the kernel's share
/// of that bandwidth.
void measure(benchmark::State& state, int64_t bytes, Baseline baseline, const Array& source,
             const Array& out, const Call& kernel);

}  // namespace stepform::bench
