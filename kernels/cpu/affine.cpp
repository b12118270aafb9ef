#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/affine.hpp"
#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/runs.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// A period shorter than half of this is laid end to end on the stack, to make long vector loops.
constexpr int64_t kTiledCells = 512;
/// Lines that share a load of their cells. Eight gain 7% on bfloat16, but would leave more lines
/// half written than some processors have buffers for.
constexpr int kLines = 4;
/// In the cache, a table that does not stay in the first level costs a tenth less with this many.
constexpr int kCachedLines = 6;
/// At 1 GiB, lines of 4 KiB are a fifth slower.
constexpr int64_t kLineBytes = int64_t{32} << 10;
constexpr int64_t kLeastFoldedBytes = int64_t{4} << 10;
constexpr int64_t kPrefetchedBytes = 512;
/// The least `gap_in_page`. With 512, streamed lines ran at a third of their speed on one
/// processor.
constexpr int64_t kStreamedGap = 768;
constexpr int64_t kCachedGap = 128;

/// Not inlined, since every vector kernel has it at both ends.
template <class T, bool kClamp>
[[gnu::noinline]] void apply_periods(const T* x, T* y, Table table, int64_t period, bool decodes,
                                     int64_t begin, int64_t end) {
  using Compute = ComputeType<T>;
  vectorized([=] {
    for (int64_t at = begin, first = begin % period; at < end; first = 0) {
      const int64_t count = std::min(period - first, end - at);
      const auto* cells = static_cast<const Compute*>(table.data) + first;
#pragma GCC ivdep
      for (int64_t i = 0; i < count; ++i) {
        const auto cell = load_cell<kClamp>(cells + i, table.plane_size);
        const auto value = convert<Compute>(x[at + i]);
        y[at + i] = convert<T>(cell.template apply<kClamp>(decodes ? finite_or_nan(value) : value));
      }
      at += count;
    }
  });
}

constexpr int64_t kPage = 4096;

/// How near two of so many lines of this length come to the same place in their pages.
constexpr int64_t gap_in_page(int lines, int64_t line_bytes) {
  int64_t gap = kPage;
  for (int line = 1; line < lines; ++line) {
    const int64_t place = line * line_bytes % kPage;
    gap = std::min({gap, place, kPage - place});
  }
  return gap;
}

/// The dense case in blocks of one vector, for a period of at least a block.
///
/// As on a GPU, the data is folded into lines of whole periods. A block's cells are loaded once for
/// the same column of several lines, which also gives the memory several streams to work on.
template <class Simd, class T, bool kClamp, bool kStream>
class BlockRun {
  using Block = typename Simd::template Block<T>;
  using Floats = typename Simd::Floats;
  using Ints = typename Simd::Ints;
  static constexpr int kPlanes = kClamp ? kClampedPlanes : kPlainPlanes;

 public:
  static constexpr int64_t kSize = Simd::kBytes / sizeof(T);

  BlockRun(const T* x, T* y, Table table, int64_t period, bool decodes)
      : x_(x), y_(y), table_(table), period_(period), decodes_(decodes) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      const float* first = static_cast<const float*>(table.data) + plane * table.plane_size;
      std::memcpy(&seam_[2 * kSize * plane], first + period - kSize, kSize * sizeof(float));
      std::memcpy(&seam_[2 * kSize * plane + kSize], first, kSize * sizeof(float));
    }
  }

  /// `own_period` is the data's, of which the table may hold several.
  STEPFORM_VECTOR_CODE void run(int64_t begin, int64_t end, int64_t own_period) const {
    int64_t at = begin;
    if (kStream || (end - begin) * int64_t{sizeof(T)} >= kLeastFoldedBytes) {
      at = std::min(end, begin + bytes_to_cache_line(y_ + begin) / int64_t{sizeof(T)});
      apply_periods<T, kClamp>(x_, y_, table_, period_, decodes_, begin, at);
      // Lines that are near in their pages contend for cache sets, and their streamed stores hold
      // up each other's loads: that is up to twelve times as slow. How near is too near depends on
      // the processor, so streamed lines are as far apart as can be, while there is room for that.
      const int64_t repeat =
          std::lcm(own_period, kStream ? kCacheLine / int64_t{sizeof(T)} : kSize);
      if constexpr (!kStream && kSize == Simd::kLanes) {
        at = fold<kCachedLines>(at, end, repeat, kCachedGap);
      }
      for (int64_t gap = kStream ? kPage / kLines : kCachedGap;
           gap >= (kStream ? kStreamedGap : kCachedGap); gap -= kPage / 16) {
        at = fold<kLines>(at, end, repeat, gap);
      }
    }
    const int64_t rest = (end - at) / kSize * kSize;
    apply_lines<1>(at, rest);
    if (at + rest < end)
      apply_periods<T, kClamp>(x_, y_, table_, period_, decodes_, at + rest, end);
    if constexpr (kStream) Simd::finish_streams();
  }

 private:
  static constexpr int kParts = kSize / Simd::kLanes;

  /// Whole blocks of a line, whose cells follow each other.
  struct Stretch {
    int64_t at;
    int64_t size;
    const float* cells;
    int64_t plane_size;
  };

  /// Takes lines of whole `repeat`s that are `gap` apart, while any fit. Returns where they end.
  template <int kCount>
  STEPFORM_VECTOR_CODE int64_t fold(int64_t at, int64_t end, int64_t repeat, int64_t gap) const {
    // Any 64 lengths in a row start at every place in a page that such lines can.
    const int64_t longest = ceil_div<int64_t>(kLineBytes / sizeof(T), repeat) + 63;
    for (int64_t line = repeat * std::min(longest, (end - at) / kCount / repeat); line > 0;) {
      if (end - at >= kCount * line && gap_in_page(kCount, line * sizeof(T)) >= gap) {
        apply_lines<kCount>(at, line);
        at += kCount * line;
      } else {
        line -= repeat;
      }
    }
    return at;
  }

  template <int kCount>
  STEPFORM_VECTOR_CODE void apply_lines(int64_t at, int64_t line) const {
    for (int64_t cell = at < period_ ? at : at % period_, end = at + line; at < end;) {
      const int64_t whole = std::min(period_ - cell, end - at) / kSize * kSize;
      const Stretch stretch =
          whole > 0
              ? Stretch{at, whole, static_cast<const float*>(table_.data) + cell, table_.plane_size}
              : Stretch{at, kSize, &seam_[kSize + cell - period_], 2 * kSize};
      decodes_ ? apply_stretch<kCount, true>(stretch, line)
               : apply_stretch<kCount, false>(stretch, line);
      at += stretch.size;
      cell += stretch.size;
      if (cell >= period_) cell -= period_;
    }
  }

  /// A column's blocks are all loaded first, since a load waits for an earlier store to the same
  /// place in another page. They are then widened one at a time, or the registers would run out.
  template <int kCount, bool kDecodes>
  STEPFORM_VECTOR_CODE void apply_stretch(const Stretch stretch, int64_t line) const {
    const float* cells = stretch.cells;
    const T* x = x_ + stretch.at;
    T* y = y_ + stretch.at;
    for (const T* const end = x + stretch.size; x < end; x += kSize, y += kSize, cells += kSize) {
      Floats planes[kParts][kPlanes];
      for (int plane = 0; plane < kPlanes; ++plane) {
        const Block block = Block::matching(cells + plane * stretch.plane_size);
        for (int part = 0; part < kParts; ++part) planes[part][plane] = block.parts[part];
      }
      Ints column[kCount];
#pragma GCC unroll 6
      for (int i = 0; i < kCount; ++i) {
        if constexpr (kStream) prefetch_line(x + i * line, kPrefetchedBytes);
        column[i] = Ints::load(x + i * line);
      }
#pragma GCC unroll 6
      for (int i = 0; i < kCount; ++i) {
        const Ints bytes = applied<kDecodes>(column[i], planes);
        if constexpr (kStream) {
          bytes.stream(y + i * line);
        } else {
          bytes.store(y + i * line);
        }
      }
    }
  }

  template <bool kDecodes>
  STEPFORM_VECTOR_CODE static Ints applied(const Ints& bytes,
                                           const Floats (&planes)[kParts][kPlanes]) {
    Block block = Block::of(bytes);
    for (int part = 0; part < kParts; ++part) {
      Floats& values = block.parts[part];
      if constexpr (kDecodes) values = finite_or_nan(values);
      values = load_cell<kClamp>(planes[part], 1).template apply<kClamp>(values);
    }
    return block.bytes();
  }

  const T* x_;
  T* y_;
  Table table_;
  int64_t period_;
  bool decodes_;
  /// For the block that straddles two periods: each plane's last cells, followed by its first.
  std::array<float, 2 * kSize * kPlanes> seam_;
};

/// Only the table can bring a NaN whose payload `Block<BFloat16>` would round into a number.
template <class Simd, class T>
bool suits_blocks(Table table, int64_t period) {
  int nans = 0;
  for (int plane = 0; plane < kPlainPlanes && std::is_same_v<T, BFloat16>; ++plane) {
    const float* cells = static_cast<const float*>(table.data) + plane * table.plane_size;
    for (int64_t i = 0; i < period; ++i) nans |= std::isnan(cells[i]) ? 1 : 0;
  }
  return nans == 0 && period * int64_t{sizeof(T)} >= Simd::kBytes;
}

/// `Simd` is `void` for plain loops.
template <class Simd, class T, bool kClamp>
STEPFORM_VECTOR_CODE void apply_flat(const FlatAffineArgs& args, int64_t begin, int64_t end) {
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
  if constexpr (std::is_same_v<Compute, float> && !std::is_void_v<Simd>) {
    if (suits_blocks<Simd, T>(table, period)) {
      const bool streams = x != y && args.size * size_of(args.dtype) >= kStreamedBytes;
      return streams ? BlockRun<Simd, T, kClamp, Simd::kStreams>(x, y, table, period, args.decodes)
                           .run(begin, end, args.period)
                     : BlockRun<Simd, T, kClamp, false>(x, y, table, period, args.decodes)
                           .run(begin, end, args.period);
    }
  }
  apply_periods<T, kClamp>(x, y, table, period, args.decodes, begin, end);
}

/// The rows that a robot sends: dense float32, with one state for each chunk.
/// They go straight from `x` to `y`. A buffer between would stall on a row of 14, since
/// a load cannot take its bytes from two stores that overlap.
template <bool kDecodes, bool kClamp>
void apply_short_rows(const StridedAffineArgs& args, int64_t begin, int64_t end) {
  std::array<float, kRunLength> bases;
  const int64_t width = args.width;
  const int64_t y_width = args.y_width;
  const Table table = args.table;
  for (int64_t row = begin, chunk = begin / args.steps; row < end; ++chunk) {
    for (int64_t i = 0; i < width; ++i) bases[i] = args.state.base<float, kDecodes>(row, chunk, i);
    const int64_t first = chunk * args.steps;
    for (const int64_t stop = std::min(end, first + args.steps); row < stop; ++row) {
      const float* x = static_cast<const float*>(args.x) + args.rows.offset(row);
      float* y = static_cast<float*>(args.y) + row * y_width;
      const float* cells =
          static_cast<const float*>(table.data) + (row - first) * table.step_stride;
      cover(width, [&](int64_t i) {
        const Cell<float> cell = load_cell<kClamp>(cells + i, table.plane_size);
        y[i] = kDecodes
                   ? Relative::inverse(cell.template apply<kClamp>(finite_or_nan(x[i])), bases[i])
                   : cell.template apply<kClamp>(Relative::forward(x[i], bases[i]));
      });
      if constexpr (!kDecodes) cover(y_width - width, [&](int64_t i) { y[width + i] = 0; });
    }
  }
}

bool has_short_rows(const StridedAffineArgs& args) {
  return args.x_dtype == DType::kFloat32 && args.y_dtype == DType::kFloat32 && args.x != args.y &&
         args.column_stride == 1 && args.width <= kRunLength && !args.state.per_row;
}

template <class T, bool kDecodes>
void apply_rows(const StridedAffineArgs& args, int64_t begin, int64_t end) {
  using Compute = ComputeType<T>;
  std::array<Compute, kRunLength> values;
  std::array<Compute, kRunLength> bases;
  const bool state_lasts = !args.state.per_row && args.width <= kRunLength;
  int64_t chunk = begin / args.steps;
  int64_t step = begin % args.steps;
  for (int64_t row = begin; row < end; ++row) {
    T* const y_row = static_cast<T*>(args.y) + row * args.y_width;
    for (int64_t first = 0; first < args.width; first += kRunLength) {
      const int64_t count = std::min(kRunLength, args.width - first);
      load_run(args.x, args.x_dtype, args.rows.offset(row) + first * args.column_stride,
               args.column_stride, count, values.data());
      const auto value_at = [&](int64_t i) {
        return kDecodes ? finite_or_nan(values[i]) : values[i];
      };
      const int64_t cell = step * args.table.step_stride + first;
      T* y = y_row + first;
      if (!args.state.relative.reads_state()) {
        apply_run(args.table, cell, count, value_at, y);
        continue;
      }
      if (!state_lasts || step == 0 || row == begin) {
        for (int64_t i = 0; i < count; ++i) {
          bases[i] = args.state.base<Compute, kDecodes>(row, chunk, first + i);
        }
      }
      if constexpr (kDecodes) {
        std::array<Compute, kRunLength> results;
        apply_run(args.table, cell, count, value_at, results.data());
        cover(count,
              [&](int64_t i) { y[i] = convert<T>(Relative::inverse(results[i], bases[i])); });
      } else {
        apply_run(
            args.table, cell, count,
            [&](int64_t i) { return Relative::forward(values[i], bases[i]); }, y);
      }
    }
    if constexpr (!kDecodes) {
      cover(args.y_width - args.width, [&](int64_t i) { y_row[args.width + i] = T{}; });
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
      runtime::parallel_ranges(
          args.size, args.size * size_of(args.dtype), context, [&](int64_t begin, int64_t end) {
            const auto by_vectors = [&]<class Simd>(Simd) {
              Simd::run([&] { apply_flat<Simd, T, kClamp>(args, begin, end); });
            };
            const auto plainly = [&] { apply_flat<void, T, kClamp>(args, begin, end); };
            if constexpr (std::is_same_v<T, double>) {
              plainly();
            } else {
              with_widest_simd(by_vectors, plainly);
            }
          });
    });
  });
}

void affine(const StridedAffineArgs& args, const Context& context) {
  const int64_t bytes = args.rows.size() * args.y_width * size_of(args.y_dtype);
  if (has_short_rows(args)) {
    return runtime::parallel_ranges(
        args.rows.size(), bytes, context, [&](int64_t begin, int64_t end) {
          with_flag(args.decodes, [&]<bool kDecodes>(std::bool_constant<kDecodes>) {
            with_flag(args.table.clamps, [&]<bool kClamp>(std::bool_constant<kClamp>) {
              vectorized([&] { apply_short_rows<kDecodes, kClamp>(args, begin, end); });
            });
          });
        });
  }
  with_floating_type(args.y_dtype, [&]<class T>(T) {
    runtime::parallel_ranges(args.rows.size(), bytes, context, [&](int64_t begin, int64_t end) {
      with_flag(args.decodes, [&]<bool kDecodes>(std::bool_constant<kDecodes>) {
        vectorized([&] { apply_rows<T, kDecodes>(args, begin, end); });
      });
    });
  });
}

}  // namespace stepform::kernels::cpu
