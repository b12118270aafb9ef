#include <algorithm>
#include <cstring>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/gather_vectors.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kMostOutWidth = 128;
/// As `kVectors`: the count is known only at run time, which costs a wide row little.
constexpr int kMany = 0;
/// How far ahead of its use each chunk's row is requested.
constexpr int64_t kPrefetchedBytes = 1024;

/// What is done about the lanes past a row's end. Masked loads are slow on some processors, so
/// they are only for rows that may have nothing readable after them.
enum class Spare : uint8_t { kNone, kCleared, kUnread };

/// The spare lanes of a row's last vector become 0, and it is stored whole: as padding, or on into
/// the next row, which is written after it.
template <class Simd, class Out, int kVectors, int kPlanes>
struct RowKernel {
  using Floats = typename Simd::Floats;
  static constexpr int64_t kLanes = Simd::kLanes;
  static constexpr bool kClamp = kPlanes == kClampedPlanes;

  int64_t count;
  typename Simd::Mask mask;
  int64_t plane_size;
  alignas(
      Simd::kBytes) float bases[kTogether][kVectors == kMany ? kMostOutWidth : kVectors * kLanes];

  STEPFORM_VECTOR_CODE RowKernel(const GatherChunksArgs& args, const ChunkGroup& group)
      : count(ceil_div(args.relative.width, kLanes)),
        mask(Simd::Mask::first(args.relative.width - (count - 1) * kLanes)),
        plane_size(args.action_table.plane_size),
        bases{} {
    for (int64_t d = 0; d < args.relative.width && args.relative.reads_state(); ++d) {
      const Relative::Source source = args.relative.source(d);
      for (int c = 0; c < kTogether; ++c)
        bases[c][d] = args.base<float, true>(source, group[c].frame);
    }
  }

  int64_t vectors() const { return kVectors == kMany ? count : kVectors; }

  STEPFORM_VECTOR_CODE void operator()(const float* const* rows, const float* cells,
                                       Out* const* outs, bool may_read_on) const {
    const int64_t last = (vectors() - 1) * kLanes;
    for (int64_t at = 0; at < last; at += kLanes) apply<Spare::kNone>(rows, cells, outs, at);
    if (may_read_on) return apply<Spare::kCleared>(rows, cells, outs, last);
    apply<Spare::kUnread>(rows, cells, outs, last);
  }

  template <Spare kSpare>
  STEPFORM_VECTOR_CODE void apply(const float* const* rows, const float* cells, Out* const* outs,
                                  int64_t at) const {
    const auto load = [&](const float* row) STEPFORM_VECTOR_CODE {
      return kSpare == Spare::kUnread ? Floats::load(row + at, mask) : Floats::load(row + at);
    };
    [[maybe_unused]] Floats planes[kClampedPlanes];
    for (int plane = 0; plane < kPlanes; ++plane) planes[plane] = load(cells + plane * plane_size);
#pragma GCC unroll 4
    for (int c = 0; c < kTogether; ++c) {
      Floats values = Relative::forward(load(rows[c]), Floats::load(&bases[c][at]));
      if constexpr (kPlanes > 0)
        values = load_cell<kClamp>(planes, 1).template apply<kClamp>(values);
      if constexpr (kSpare == Spare::kCleared) values = select(mask, values, Floats::all(0));
      values.store(outs[c] + at);
    }
  }
};

/// Before this step, `spare` more values can be read after each row of the chunks and the table.
int64_t steps_with_room(const GatherChunksArgs& args, const ChunkGroup& group, int64_t spare) {
  const int64_t horizon = args.rows.horizon;
  if (spare == 0) return horizon;
  const int64_t last_rows = spare <= args.relative.width ? 1 : spare;
  for (const Chunk& chunk : group) {
    if (args.rows.row(chunk.episode, chunk.frame, horizon - 1) + last_rows >= args.frame_count)
      return 0;
  }
  if (args.action_table.data == nullptr) return horizon;
  return args.action_table.step_stride == 0 ? 0 : horizon - last_rows;
}

template <class Simd, class Out, int kVectors, int kPlanes>
STEPFORM_VECTOR_CODE void gather_group(const GatherChunksArgs& args, const ChunkGroup& group) {
  constexpr int64_t kLanes = Simd::kLanes;
  const RowKernel<Simd, Out, kVectors, kPlanes> kernel(args, group);
  const ChunkRows window = args.rows;
  const int64_t width = args.actions.width;
  const int64_t out_width = args.out_action_width;
  const int64_t padded = ceil_div(out_width, kLanes) * kLanes;
  const int64_t vectors = kernel.vectors();
  // Strided rows share fewer cache lines, so each takes up to twice the requests.
  const int64_t requested = vectors * Simd::kBytes * (window.stride > 1 ? 2 : 1);
  const int64_t ahead = std::min(kPrefetchedBytes / requested, window.horizon);
  const auto* actions = static_cast<const float*>(args.actions.data);
  const auto* cells = static_cast<const float*>(args.action_table.data);
  const int64_t step_stride = args.action_table.step_stride;
  const int64_t roomy = steps_with_room(args, group, vectors * kLanes - width);

  // From step `inside` on, a row's stores would pass the end of its chunk, and go to a buffer.
  // Before step `plain`, every chunk also reads rows that are one stride apart.
  const int64_t inside = window.horizon - (padded == out_width       ? 0
                                           : out_width >= kLanes / 2 ? 1
                                                                     : kLanes);
  int64_t plain = window.hold.divisor() == 1 ? inside : 0;
  const float* rows[kTogether];
  Out* outs[kTogether];
  for (int c = 0; c < kTogether; ++c) {
    plain = window.is_pad(group[c].episode, group[c].frame, 0)
                ? 0
                : std::min(plain, window.steps_before(group[c].episode.end - group[c].frame));
    rows[c] = actions + window.row(group[c].episode, group[c].frame, 0) * width;
    outs[c] = static_cast<Out*>(group[c].out);
  }
  const auto write = [&](int64_t step, Out* const* to) STEPFORM_VECTOR_CODE {
    const int64_t wanted = step + ahead;
    const bool is_own = wanted < window.horizon;
    const int64_t offset = window.offset(is_own ? wanted : wanted - window.horizon);
    for (const Chunk& chunk : group) {
      const int64_t row = (is_own ? chunk.frame : chunk.next_frame) + offset;
      for (int line = 0; line < ceil_div(vectors * Simd::kBytes, +kCacheLine); ++line) {
        prefetch_line(actions, row * width * 4 + line * kCacheLine);
      }
      // A row may end in one more line. Without a stride, the next row's request covers that.
      if (window.stride > 1) prefetch_line(actions, (row + 1) * width * 4 - 1);
    }
    kernel(rows, cells, to, step < roomy);
    cells += step_stride;
    for (int64_t at = vectors * kLanes; at < padded; at += kLanes) {
      for (int c = 0; c < kTogether; ++c) std::memset(to[c] + at, 0, kLanes * sizeof(Out));
    }
  };

  const int64_t pitch = window.stride * width;
  int64_t step = 0;
  for (; step < plain; ++step) {
    write(step, outs);
    for (const float*& row : rows) row += pitch;
    for (Out*& out : outs) out += out_width;
  }
  Out buffers[kTogether][kMostOutWidth];
  for (; step < window.horizon; ++step) {
    Out* to[kTogether];
    for (int c = 0; c < kTogether; ++c) {
      rows[c] = actions + window.row(group[c].episode, group[c].frame, step) * width;
      to[c] = step < inside ? outs[c] : buffers[c];
    }
    write(step, to);
    for (int c = 0; c < kTogether; ++c) {
      if (step >= inside) std::copy_n(buffers[c], out_width, outs[c]);
      outs[c] += out_width;
    }
  }
}

template <class Simd, class Out, int kVectors, int kPlanes>
void gather_vectors(const GatherChunksArgs& args, const ChunkGroup& group) {
  Simd::run([&] { gather_group<Simd, Out, kVectors, kPlanes>(args, group); });
}

template <class Simd, class Out, int kPlanes>
GatherVectors by_width(int64_t width) {
  constexpr std::array kKernels{
      gather_vectors<Simd, Out, 1, kPlanes>, gather_vectors<Simd, Out, 2, kPlanes>,
      gather_vectors<Simd, Out, 3, kPlanes>, gather_vectors<Simd, Out, 4, kPlanes>};
  const int64_t vectors = ceil_div(width, Simd::kLanes);
  return vectors <= std::ssize(kKernels) ? kKernels[vectors - 1]
                                         : gather_vectors<Simd, Out, kMany, kPlanes>;
}

template <class Simd, class Out>
GatherVectors by_table(const Table& table, int64_t width) {
  if (table.data == nullptr) return by_width<Simd, Out, 0>(width);
  return table.clamps ? by_width<Simd, Out, kClampedPlanes>(width)
                      : by_width<Simd, Out, kPlainPlanes>(width);
}

template <class Simd>
GatherVectors by_dtype(const GatherChunksArgs& args) {
  const int64_t width = args.relative.width;
  switch (args.out_dtype) {
    case DType::kFloat32: return by_table<Simd, float>(args.action_table, width);
    case DType::kBFloat16: return by_table<Simd, BFloat16>(args.action_table, width);
    case DType::kFloat16: return by_table<Simd, Float16>(args.action_table, width);
    default: return nullptr;
  }
}

}  // namespace

GatherVectors vector_kernel_for(const GatherChunksArgs& args) {
  const Matrix& actions = args.actions;
  if (actions.dtype != DType::kFloat32 || actions.column_stride != 1 ||
      actions.row_stride != actions.width || args.out_action_width > kMostOutWidth) {
    return nullptr;
  }
  return with_simd([&]<class Simd>(Simd) { return by_dtype<Simd>(args); },
                   [] { return GatherVectors{}; });
}

}  // namespace stepform::kernels::cpu
