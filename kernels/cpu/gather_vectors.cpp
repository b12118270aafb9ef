#include <algorithm>
#include <cstring>

#include "kernels/cpu/avx2.hpp"
#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/gather_vectors.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/runs.hpp"

namespace stepform::kernels::cpu {

#ifdef __x86_64__
namespace {

constexpr int64_t kMostOutWidth = 128;
/// How far ahead of its use each chunk's row is requested.
constexpr int64_t kPrefetchedBytes = 1024;

/// A row's last vector is loaded through a mask, which makes its spare lanes 0, and stored whole:
/// as padding, or on into the next row, which is written after it.
template <class Out, int kVectors, int kPlanes>
struct RowKernel {
  __m256i mask;
  int64_t plane_size;
  __m256 bases[kTogether][kVectors];

  [[STEPFORM_AVX2]] RowKernel(const GatherChunksArgs& args, const Cuts& cuts)
      : mask(avx2::first_lanes(args.actions.width - (kVectors - 1) * kLanes)),
        plane_size(args.action_table.plane_size),
        bases{} {
    for (int64_t d = 0; d < args.actions.width && args.delta_columns != nullptr; ++d) {
      for (int c = 0; c < kTogether; ++c) {
        bases[c][d / kLanes][d % kLanes] = args.delta_base<float, true>(cuts[c].frame, d);
      }
    }
  }

  [[STEPFORM_AVX2]] __m256 load(const float* row, int vector) const {
    const float* first = row + vector * kLanes;
    return vector + 1 < kVectors ? _mm256_loadu_ps(first) : _mm256_maskload_ps(first, mask);
  }

  [[STEPFORM_AVX2]] void operator()(const float* const* rows, const float* cells,
                                    Out* const* outs) const {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      [[maybe_unused]] __m256 planes[kClampedPlanes];
      for (int plane = 0; plane < kPlanes; ++plane)
        planes[plane] = load(cells + plane * plane_size, v);
#pragma GCC unroll 4
      for (int c = 0; c < kTogether; ++c) {
        __m256 values = _mm256_sub_ps(load(rows[c], v), bases[c][v]);
        if constexpr (kPlanes > 0)
          values = avx2::apply_cells<kPlanes == kClampedPlanes>(values, planes);
        avx2::store(outs[c] + v * kLanes, values);
      }
    }
  }
};

template <class Out, int kVectors, int kPlanes>
[[STEPFORM_AVX2, gnu::flatten]] void gather_vectors(const GatherChunksArgs& args,
                                                    const Cuts& cuts) {
  const RowKernel<Out, kVectors, kPlanes> kernel(args, cuts);
  const ChunkRows window = args.rows;
  const int64_t width = args.actions.width;
  const int64_t out_width = args.out_action_width;
  const int64_t padded = ceil_div(out_width, kLanes) * kLanes;
  const int64_t ahead = std::min(kPrefetchedBytes / (kVectors * avx2::kBytes), window.horizon);
  const auto* actions = static_cast<const float*>(args.actions.data);
  const auto* cells = static_cast<const float*>(args.action_table.data);
  const int64_t step_stride = args.action_table.step_stride;

  // From step `inside` on, a row's stores would pass the end of its chunk, and go to a buffer.
  // Before step `plain`, every chunk also reads its rows one after another.
  const int64_t inside = window.horizon - (padded == out_width       ? 0
                                           : out_width >= kLanes / 2 ? 1
                                                                     : kLanes);
  int64_t plain = window.hold.divisor() == 1 ? inside : 0;
  const float* rows[kTogether];
  Out* outs[kTogether];
  for (int c = 0; c < kTogether; ++c) {
    const int64_t first = cuts[c].frame + window.first_step;
    plain = first < cuts[c].episode.begin ? 0 : std::min(plain, cuts[c].episode.end - first);
    rows[c] = actions + window.row(cuts[c].episode, cuts[c].frame, 0) * width;
    outs[c] = static_cast<Out*>(cuts[c].out);
  }
  const auto write = [&](int64_t step, Out* const* to) {
    const int64_t wanted = step + ahead;
    for (const Cut& cut : cuts) {
      const int64_t row = window.first_step + wanted +
                          (wanted < window.horizon ? cut.frame : cut.next_frame - window.horizon);
      for (int line = 0; line < (kVectors + 1) / 2; ++line) {
        prefetch_line(actions, row * width * 4 + line * kCacheLine);
      }
    }
    kernel(rows, cells, to);
    cells += step_stride;
    for (int64_t at = kVectors * kLanes; at < padded; at += kLanes) {
      for (int c = 0; c < kTogether; ++c) std::memset(to[c] + at, 0, kLanes * sizeof(Out));
    }
  };

  int64_t step = 0;
  for (; step < plain; ++step) {
    write(step, outs);
    for (const float*& row : rows) row += width;
    for (Out*& out : outs) out += out_width;
  }
  Out buffers[kTogether][kMostOutWidth];
  for (; step < window.horizon; ++step) {
    Out* to[kTogether];
    for (int c = 0; c < kTogether; ++c) {
      rows[c] = actions + window.row(cuts[c].episode, cuts[c].frame, step) * width;
      to[c] = step < inside ? outs[c] : buffers[c];
    }
    write(step, to);
    for (int c = 0; c < kTogether; ++c) {
      if (step >= inside) std::copy_n(buffers[c], out_width, outs[c]);
      outs[c] += out_width;
    }
  }
}

template <class Out, int kPlanes>
GatherVectors by_width(int64_t width) {
  constexpr std::array kKernels{gather_vectors<Out, 1, kPlanes>, gather_vectors<Out, 2, kPlanes>,
                                gather_vectors<Out, 3, kPlanes>, gather_vectors<Out, 4, kPlanes>};
  const int64_t vectors = ceil_div(width, kLanes);
  return vectors <= std::ssize(kKernels) ? kKernels[vectors - 1] : nullptr;
}

template <class Out>
GatherVectors by_table(const Table& table, int64_t width) {
  if (table.data == nullptr) return by_width<Out, 0>(width);
  return table.clamps ? by_width<Out, kClampedPlanes>(width) : by_width<Out, kPlainPlanes>(width);
}

}  // namespace
#endif

GatherVectors vector_kernel_for([[maybe_unused]] const GatherChunksArgs& args) {
#ifdef __x86_64__
  const Matrix& actions = args.actions;
  if (active_isa() == Isa::kAvx2 && actions.dtype == DType::kFloat32 &&
      actions.column_stride == 1 && actions.row_stride == actions.width &&
      args.out_action_width <= kMostOutWidth) {
    if (args.out_dtype == DType::kFloat32) return by_table<float>(args.action_table, actions.width);
    if (args.out_dtype == DType::kBFloat16)
      return by_table<BFloat16>(args.action_table, actions.width);
    if (args.out_dtype == DType::kFloat16)
      return by_table<Float16>(args.action_table, actions.width);
  }
#endif
  return nullptr;
}

}  // namespace stepform::kernels::cpu
