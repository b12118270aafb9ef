// The work that a kernel cannot do without, in a loop that does nothing else. The manual
// sets these beside the goals that are missed.

#include <random>

#include "bench/measure.hpp"
#include "kernels/cell.hpp"
#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::bench {
namespace {

namespace cpu = kernels::cpu;

/// Calls `body(Simd{})` for the set that the kernels use, or skips the benchmark if there is none.
template <class Body>
void with_best_simd(benchmark::State& state, const Body& body) {
#if defined(__aarch64__)
  if (cpu::best_isa() == cpu::Isa::kNeon) return body(cpu::simd::Neon{});
#elif defined(__x86_64__)
#ifdef STEPFORM_HAS_AVX512
  if (cpu::best_isa() == cpu::Isa::kAvx512) return body(cpu::simd::Avx512{});
#endif
  if (cpu::best_isa() == cpu::Isa::kAvx2) return body(cpu::simd::Avx2{});
#endif
  state.SkipWithError("no vector instructions are in use");
}

/// The sum of some deltas and of their squares, in float64.
template <class Simd>
STEPFORM_VECTOR_CODE double sum_deltas(const float* actions, const float* state, int64_t count) {
  using Doubles = typename Simd::Doubles;
  constexpr int kChains = 4;
  Doubles sums[kChains];
  Doubles squares[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = squares[chain] = Doubles::all(0);
  for (int64_t i = 0; i < count;) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; chain += 2, i += Simd::kLanes) {
      const auto deltas = Simd::Floats::load(actions + i) - Simd::Floats::load(state + i);
      const Doubles halves[]{deltas.low_half(), deltas.high_half()};
      for (int half = 0; half < 2; ++half) {
        sums[chain + half] = sums[chain + half] + halves[half];
        squares[chain + half] = fma(halves[half], halves[half], squares[chain + half]);
      }
    }
  }
  Doubles total = Doubles::all(0);
  for (int chain = 0; chain < kChains; ++chain) total = total + sums[chain] + squares[chain];
  return total.sum();
}

/// Of values in the first-level cache, and with no quantiles.
void floor_of_statistics(benchmark::State& state) {
  constexpr int64_t kCount = 2048;
  const Array columns = filled(DType::kFloat32, {2, kCount}, {});
  const float* actions = columns.data<float>();
  with_best_simd(state, [&]<class Simd>(Simd) {
    while (state.KeepRunning()) {
      benchmark::DoNotOptimize(
          Simd::run([=] { return sum_deltas<Simd>(actions, actions + kCount, kCount); }));
    }
  });
  state.SetItemsProcessed(state.iterations() * kCount);
}

template <class Simd, class T>
STEPFORM_VECTOR_CODE void apply_one_cell(const T* x, T* y, int64_t count, const float* table) {
  using Floats = typename Simd::Floats;
  const Floats planes[]{Floats::all(table[0]), Floats::all(table[1]), Floats::all(table[2])};
  const auto cell = kernels::load_cell<false>(planes, 1);
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += Simd::kBytes / int64_t{sizeof(T)}) {
    auto block = Simd::template Block<T>::of(Simd::Ints::load(x + i));
    for (Floats& part : block.parts) part = cell.template apply<false>(part);
    block.bytes().store(y + i);
  }
}

/// With no table to load: one cell stays in the registers.
template <class T>
void floor_of_affine(benchmark::State& state) {
  const Array x = filled(dtype_of<T>(), {1, state.range(2), kHorizon, state.range(1)}, {});
  const Array y(dtype_of<T>(), x.shape());
  const Array table = filled(DType::kFloat32, {3}, {});
  const int64_t count = x.view().size();
  with_best_simd(state, [&]<class Simd>(Simd) {
    const auto apply = [&] {
      apply_one_cell<Simd>(x.data<T>(), y.data<T>(), count, table.data<float>());
    };
    measure(state, 2 * count * int64_t{sizeof(T)}, Baseline::kCopy, x, y,
            [&](int64_t /*call*/, const Context& /*on*/) { Simd::run(apply); });
  });
}

constexpr int64_t kRowWidth = 32;
constexpr int kChunksTogether = 4;

/// Copies the rows of the chunks at the first `frames`, side by side. It requests them ahead, and
/// at the end those of as many more frames.
template <class Simd>
STEPFORM_VECTOR_CODE void copy_rows(const float* actions, const int64_t* frames, int64_t stride,
                                    float* out) {
  constexpr int64_t kAhead = 8;
  for (int64_t step = 0; step < kHorizon; ++step) {
    const int64_t* wanted = step + kAhead < kHorizon ? frames : frames + kChunksTogether;
    const int64_t wanted_row = (step + kAhead) % kHorizon * stride;
#pragma GCC unroll 4
    for (int c = 0; c < kChunksTogether; ++c) {
      for (int64_t at = 0; at < kRowWidth * 4; at += cpu::kCacheLine)
        cpu::prefetch_line(actions, (wanted[c] + wanted_row) * kRowWidth * 4 + at);
      const float* row = actions + (frames[c] + step * stride) * kRowWidth;
      for (int64_t at = 0; at < kRowWidth; at += Simd::kLanes)
        Simd::Floats::load(row + at).store(out + (c * kHorizon + step) * kRowWidth + at);
    }
  }
}

/// Batches of 256 random chunks from 1M frames, with no episodes, state or arithmetic.
void floor_of_chunks(benchmark::State& state) {
  constexpr int64_t kFrames = 1'000'000;
  constexpr int64_t kBatch = 256;
  constexpr int64_t kDraws = 512 * kBatch;
  const int64_t stride = state.range(0);
  const Array actions = filled(DType::kFloat32, {kFrames + kHorizon * stride, kRowWidth}, {});
  const Array out = filled(DType::kFloat32, {kBatch, kHorizon, kRowWidth}, {});
  std::vector<int64_t> frames(kDraws + kChunksTogether);
  std::mt19937_64 engine(stride);
  for (int64_t& frame : frames) frame = static_cast<int64_t>(engine() % kFrames);
  with_best_simd(state, [&]<class Simd>(Simd) {
    for (int64_t first = 0; state.KeepRunning(); first = (first + kBatch) % kDraws) {
      for (int64_t chunk = 0; chunk < kBatch; chunk += kChunksTogether) {
        Simd::run([&] {
          copy_rows<Simd>(actions.data<float>(), &frames[first + chunk], stride,
                          out.data<float>() + chunk * kHorizon * kRowWidth);
        });
      }
      benchmark::ClobberMemory();
    }
  });
  state.SetItemsProcessed(state.iterations());
}

[[maybe_unused]] const bool kRegistered = [] {
  benchmark::RegisterBenchmark("floor/statistics", floor_of_statistics);
  benchmark::RegisterBenchmark("floor/chunks", floor_of_chunks)->ArgName("stride")->Arg(1)->Arg(2);
  register_sweep("floor/affine/float32", floor_of_affine<float>, "chunks", {256}, {0});
  register_sweep("floor/affine/bfloat16", floor_of_affine<BFloat16>, "chunks", {256}, {0});
  return true;
}();

}  // namespace
}  // namespace stepform::bench
