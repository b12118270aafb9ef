#include <algorithm>
#include <array>

#include "kernels/affine.hpp"
#include "kernels/cpu/avx2.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/runs.hpp"

namespace stepform::kernels::cpu {
namespace {

/// A period shorter than half of this is laid end to end on the stack, to make long vector loops.
constexpr int64_t kTiledCells = 512;
/// An output this large will have left the cache before anyone reads it, so it is written past it.
constexpr int64_t kStreamedBytes = int64_t{16} << 20;

template <class T, bool kClamp>
void apply_periods(const T* x, T* y, Table table, int64_t period, int64_t begin, int64_t end) {
  using Compute = ComputeType<T>;
  for (int64_t first = begin % period; begin < end; first = 0) {
    const int64_t count = std::min(period - first, end - begin);
    const auto* cells = static_cast<const Compute*>(table.data) + first;
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) {
      const auto cell = load_cell<kClamp>(cells + i, table.plane_size);
      y[begin + i] = convert<T>(cell.template apply<kClamp>(convert<Compute>(x[begin + i])));
    }
    begin += count;
  }
}

#ifdef __x86_64__
template <bool kClamp, bool kStream, class T>
[[STEPFORM_AVX2]] void apply_vector(const T* x, const float* cells, int64_t plane, T* y) {
  __m256 values = _mm256_fmadd_ps(_mm256_sub_ps(avx2::load(x), avx2::load(cells)),
                                  avx2::load(cells + plane), avx2::load(cells + 2 * plane));
  if constexpr (kClamp) {  // These give their second operand if it is NaN.
    values = _mm256_max_ps(avx2::load(cells + 3 * plane), values);
    values = _mm256_min_ps(avx2::load(cells + 4 * plane), values);
  }
  avx2::store<kStream>(y, values);
}

/// One unbroken run of aligned stores, for a period of at least a vector. The vector that straddles
/// two periods takes its cells from a seam: the period's last cells, followed by its first.
template <class T, bool kClamp, bool kStream>
[[STEPFORM_AVX2]] void apply_vectors(const T* x, T* y, Table table, int64_t period, int64_t begin,
                                     int64_t end) {
  constexpr int kPlanes = kClamp ? kClampedPlanes : kPlainPlanes;
  const auto* cells = static_cast<const float*>(table.data);
  std::array<float, 2 * kLanes * kPlanes> seam;
  for (int plane = 0; plane < kPlanes; ++plane) {
    const float* first = cells + plane * table.plane_size;
    std::copy_n(first, kLanes,
                std::copy_n(first + period - kLanes, kLanes, &seam[2 * kLanes * plane]));
  }

  const auto past =
      static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(y + begin) / sizeof(T) % kLanes);
  int64_t at = std::min(end, begin + (kLanes - past) % kLanes);
  apply_periods<T, kClamp>(x, y, table, period, begin, at);
  for (int64_t cell = at % period; end - at >= kLanes;) {
    const int64_t count = std::min(period - cell, end - at) / kLanes * kLanes;
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += kLanes) {
      apply_vector<kClamp, kStream>(x + at + i, cells + cell + i, table.plane_size, y + at + i);
    }
    at += count;
    cell += count - period;
    if (cell < 0 && end - at >= kLanes) {
      apply_vector<kClamp, kStream>(x + at, &seam[kLanes + cell], 2 * kLanes, y + at);
      at += kLanes;
      cell += kLanes;
    }
  }
  apply_periods<T, kClamp>(x, y, table, period, at, end);
  if constexpr (kStream) _mm_sfence();
}
#endif

template <class T, bool kClamp>
void apply_flat(const FlatAffineArgs& args, int64_t begin, int64_t end) {
  using Compute = ComputeType<T>;
  constexpr int kPlanes = kClamp ? kClampedPlanes : kPlainPlanes;
  std::array<Compute, kPlanes * kTiledCells> tiled;
  Table table = args.table;
  int64_t period = args.period;
  // Tiling writes every plane, so it pays only for a tile that is used several times.
  int64_t copies = std::min(kTiledCells, (end - begin) / 4) / period;
  if (copies >= kLanes) copies -= copies % kLanes;  // A whole number of vectors has no tail.
  if (copies > 1) {
    period *= copies;
    for (int plane = 0; plane < kPlanes; ++plane) {
      const Compute* cells = static_cast<const Compute*>(table.data) + plane * table.plane_size;
      for (int64_t at = 0; at < period; at += args.period) {
        Compute* copy = tiled.data() + plane * period + at;
        cover(args.period, [&](int64_t i) { copy[i] = cells[i]; });
      }
    }
    table.data = tiled.data();
    table.plane_size = period;
  }

  const auto* x = static_cast<const T*>(args.x);
  auto* y = static_cast<T*>(args.y);
#ifdef __x86_64__
  if constexpr (std::is_same_v<Compute, float>) {
    if (active_isa() == Isa::kAvx2 && period >= kLanes) {
      const bool streams = x != y && args.size * size_of(args.dtype) >= kStreamedBytes;
      return streams ? apply_vectors<T, kClamp, true>(x, y, table, period, begin, end)
                     : apply_vectors<T, kClamp, false>(x, y, table, period, begin, end);
    }
  }
#endif
  apply_periods<T, kClamp>(x, y, table, period, begin, end);
}

template <class T>
void apply_rows(const StridedAffineArgs& args, int64_t begin, int64_t end) {
  using Compute = ComputeType<T>;
  std::array<Compute, kRunLength> values;
  int64_t chunk = begin / args.steps;
  int64_t step = begin % args.steps;
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t first = 0; first < args.width; first += kRunLength) {
      const int64_t count = std::min(kRunLength, args.width - first);
      load_run(args.x, args.x_dtype, args.rows.offset(row) + first * args.column_stride,
               args.column_stride, count, values.data());
      const auto value_at = [&](int64_t i) { return values[i]; };
      const int64_t cell = step * args.table.step_stride + first;
      T* y = static_cast<T*>(args.y) + row * args.width + first;
      if (args.state.columns == nullptr) {
        apply_run(args.table, cell, count, value_at, y);
        continue;
      }
      std::array<Compute, kRunLength> results;
      apply_run(args.table, cell, count, value_at, results.data());
      for (int64_t i = 0; i < count; ++i) {
        y[i] = convert<T>(args.state.add_to(results[i], row, chunk, first + i));
      }
    }
    if (++step == args.steps) {
      step = 0;
      ++chunk;
    }
  }
}

}  // namespace

void affine(const FlatAffineArgs& args, const Context& context) {
  with_floating_type(args.dtype, [&]<class T>(T) {
    with_flag(args.table.clamps, [&]<bool kClamp>(std::bool_constant<kClamp>) {
      parallel_ranges(args.size, args.size * size_of(args.dtype), context,
                      [&](int64_t begin, int64_t end) {
                        vectorized([&] { apply_flat<T, kClamp>(args, begin, end); });
                      });
    });
  });
}

void affine(const StridedAffineArgs& args, const Context& context) {
  const int64_t bytes = args.rows.size() * args.width * size_of(args.y_dtype);
  with_floating_type(args.y_dtype, [&]<class T>(T) {
    parallel_ranges(args.rows.size(), bytes, context, [&](int64_t begin, int64_t end) {
      vectorized([&] { apply_rows<T>(args, begin, end); });
    });
  });
}

}  // namespace stepform::kernels::cpu
