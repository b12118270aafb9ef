// Counts the global memory that the CUDA kernels touch in the CPU harness, against the least that
// their work needs. `make gpu-traffic` builds the library so that every access calls a hook here.
//
// A GPU moves 32-byte sectors, and its caches serve a sector's later reads. So "moved" counts each
// touched sector once, and "asked" counts every access.
//
// The statistics follow, on as many frames as the argument says.

#include <cuda_runtime.h>

#include <cstdio>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "stepform/stepform.hpp"

namespace {

using namespace stepform;
using std::int64_t;

constexpr int64_t kSector = 32;
constexpr int64_t kHorizon = 50;
constexpr Device kGpu = Device::cuda();

struct Watched {
  std::uintptr_t begin;
  std::uintptr_t end;
  std::vector<char> touched;
};

std::vector<Watched> watched;
int64_t asked = 0;

void count(std::uintptr_t address, int64_t bytes) {
  for (Watched& array : watched) {
    if (address < array.begin || address >= array.end) continue;
    asked += bytes;
    const auto first = static_cast<int64_t>(address - array.begin);
    for (int64_t sector = first / kSector; sector * kSector < first + bytes; ++sector)
      array.touched[sector] = 1;
  }
}

void watch(const void* memory, std::size_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(memory);
  watched.push_back({begin, begin + bytes, std::vector<char>(bytes / kSector + 1)});
}

/// Stops watching, and returns the bytes that were moved.
int64_t take_moved() {
  int64_t moved = 0;
  for (const Watched& array : watched) {
    moved += kSector * std::accumulate(array.touched.begin(), array.touched.end(), int64_t{0});
  }
  watched.clear();
  return moved;
}

int64_t bytes_of(const Array& array) { return array.view().size() * size_of(array.view().dtype); }

Array upload(const std::vector<int64_t>& values) {
  return copy_to({values.data(), {std::ssize(values)}}, kGpu);
}

/// Prints a row of a table. Returns whether the kernel moved at most `allowed` times the `least`.
bool report(const char* kernel, DType dtype, int64_t width, const std::vector<Array>& arrays,
            int64_t least, double allowed, const std::function<void()>& launch) {
  for (const Array& array : arrays) watch(array.view().data, bytes_of(array));
  asked = 0;
  launch();
  synchronize({kGpu});
  const int64_t moved = take_moved();
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  std::printf("%-14s%-9s%5d%8.3f%8.3f\n", kernel, to_string(dtype), static_cast<int>(width),
              ratio(moved, least), ratio(asked, least));
  return moved >= least && ratio(moved, least) <= allowed;
}

bool count_affine(DType dtype, int64_t width) {
  const Array x(dtype, {128, kHorizon, width}, kGpu);
  const Array y(dtype, x.shape(), kGpu);
  const Array table(DType::kFloat32, {3, kHorizon, width}, kGpu);
  return report("affine", dtype, width, {x, y}, 2 * bytes_of(x), 1.001,
                [&] { affine(x.view(), table.view(), y.view(), {kGpu}); });
}

bool count_hold_last(DType dtype, int64_t width) {
  const Array x(dtype, {64, 100, width}, kGpu);
  const Array y(dtype, x.shape(), kGpu);
  return report("hold_last", dtype, width, {x, y}, bytes_of(y) + bytes_of(x) / 10, 1.2,
                [&] { hold_last(x.view(), 10, 1, y.view(), {kGpu}); });
}

bool count_gather_chunks(DType dtype, int64_t width) {
  constexpr int64_t kBatch = 128;
  constexpr int64_t kEpisode = 500;
  std::vector<int64_t> starts(kBatch + 1);
  std::vector<int64_t> picks(kBatch);
  std::mt19937_64 random(width);
  for (int64_t i = 0; i < kBatch; ++i) {  // Chunks neither overlap nor repeat a row.
    picks[i] = starts[i] + static_cast<int64_t>(random() % (kEpisode - kHorizon));
    starts[i + 1] = starts[i] + kEpisode;
  }
  std::vector<int64_t> dimensions(width);
  std::iota(dimensions.begin(), dimensions.end(), 0);
  const Array offsets = upload(starts);
  const Array frames = upload(picks);
  const Array columns = upload(dimensions);
  const Array actions(DType::kFloat32, {kBatch * kEpisode, width}, kGpu);
  const Array state(DType::kFloat32, actions.shape(), kGpu);
  const Array table(DType::kFloat32, {3, kHorizon, width}, kGpu);
  const Array out(dtype, {kBatch, kHorizon, width}, kGpu);
  const Array out_state(dtype, {kBatch, width}, kGpu);
  const Array is_pad(DType::kBool, {kBatch, kHorizon}, kGpu);
  const int64_t least = kBatch * ((kHorizon + 1) * width * (4 + size_of(dtype)) + kHorizon);
  return report("gather_chunks", dtype, width, {actions, state, out, out_state, is_pad}, least,
                1.05, [&] {
                  gather_chunks({actions.view(), state.view(), offsets.view()}, frames.view(),
                                {kHorizon}, {columns.view(), table.view(), std::nullopt},
                                {out.view(), out_state.view(), is_pad.view()}, {kGpu});
                });
}

/// Prints a row for one way to the statistics. No launch finds another's sectors in the cache.
void report_stats(const char* way, const std::function<void()>& run) {
  int64_t moved = 0;
  harness::run_kernels_with([&](const auto& memory, const auto& kernel) {
    for (const auto& [address, bytes] : memory) watch(address, bytes);
    kernel();
    moved += take_moved();
  });
  asked = 0;
  harness::take_usage();
  run();
  const harness::Usage usage = harness::take_usage();
  harness::run_kernels_with({});
  std::printf("%-12s", way);
  for (const int64_t calls : {usage.launches, usage.allocations, usage.waits, usage.copies}) {
    std::printf("%12d", static_cast<int>(calls));
  }
  for (const int64_t bytes : {usage.allocated_bytes, usage.copied_bytes, moved, asked}) {
    std::printf("%12.1f", static_cast<double>(bytes) / 1e6);
  }
  std::puts("");
  synchronize({kGpu});  // Scratch is freed in the stream's order.
}

/// The case of bench/stats.cpp at width 32.
void count_stats(int64_t frames) {
  constexpr int64_t kWidth = 32;
  std::mt19937_64 random(frames);
  std::normal_distribution<float> normal;
  const auto random_rows = [&] {
    std::vector<float> values(frames * kWidth);
    for (float& value : values) value = normal(random);
    return copy_to({values.data(), {frames, kWidth}}, kGpu);
  };
  const Array actions = random_rows();
  const Array state = random_rows();
  std::vector<int64_t> starts;
  for (int64_t frame = 0; frame < frames; frame += 500) starts.push_back(frame);
  starts.push_back(frames);
  const Array offsets = upload(starts);
  const EpisodesView episodes{actions.view(), state.view(), offsets.view()};
  const StatsOptions options{{kHorizon}, {std::vector<bool>(kWidth, true)}};

  std::printf("\nstatistics of %d frames; the last four columns are MB\n%12s",
              static_cast<int>(frames), "");
  for (const char* column :
       {"launches", "allocations", "waits", "copies", "allocated", "copied", "moved", "asked"}) {
    std::printf("%12s", column);
  }
  std::puts("");
  report_stats("one pass", [&] { compute_stats(episodes, options, {kGpu}); });
  report_stats("as a shard", [&] {
    StatsEngine engine(kWidth, kWidth, options, kGpu);
    engine.guess(episodes, {kGpu});
    for (; !engine.done(); engine.end_pass({kGpu})) engine.add(episodes, {kGpu});
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#define STEPFORM_HOOK extern "C" STEPFORM_API void
#define STEPFORM_HOOKS(size)                                                                  \
  STEPFORM_HOOK __asan_load##size##_noabort(std::uintptr_t address) { count(address, size); } \
  STEPFORM_HOOK __asan_store##size##_noabort(std::uintptr_t address) { count(address, size); }
STEPFORM_HOOKS(1)
STEPFORM_HOOKS(2)
STEPFORM_HOOKS(4)
STEPFORM_HOOKS(8)
STEPFORM_HOOKS(16)
STEPFORM_HOOK __asan_loadN_noabort(std::uintptr_t address, int64_t size) { count(address, size); }
STEPFORM_HOOK __asan_storeN_noabort(std::uintptr_t address, int64_t size) { count(address, size); }
STEPFORM_HOOK __asan_handle_no_return() {}
STEPFORM_HOOK __asan_before_dynamic_init(const char* /*module*/) {}
STEPFORM_HOOK __asan_after_dynamic_init() {}
STEPFORM_HOOK __asan_poison_memory_region(void* /*address*/, std::size_t /*size*/) {}
STEPFORM_HOOK __asan_unpoison_memory_region(void* /*address*/, std::size_t /*size*/) {}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int main(int argc, char** argv) try {
  std::puts("kernel        dtype    width   moved   asked");
  bool lean = true;
  for (const auto kernel : {count_affine, count_hold_last, count_gather_chunks}) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      for (const int64_t width : {7, 14, 23, 32}) lean = kernel(dtype, width) && lean;
    }
  }
  if (argc > 1) count_stats(std::stoll(argv[1]));
  return lean ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 2;
}
