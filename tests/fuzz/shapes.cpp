#include <algorithm>
#include <cstdlib>
#include <optional>

#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {
namespace {

/// Makes views that are mostly what an op wants. One that is too large to allocate is too large
/// for any machine, so the op must refuse it.
class Views {
 public:
  explicit Views(Choices& choose) : choose_(choose) {}

  DType any_dtype() { return static_cast<DType>(choose_.below(13)); }
  int64_t extent() { return choose_.among<int64_t>({3, 1, 2, 7, 8, 0, 9, 17, 33}); }

  View dense(DType dtype, const Dims& wanted) { return make(dtype, wanted, choose_.rarely()); }
  View strided(DType dtype, const Dims& wanted) { return make(dtype, wanted, choose_.flag()); }

  View integers(const std::vector<int64_t>& values) {
    const View view(choose_.memory(8 * std::ssize(values)), DType::kInt64, {std::ssize(values)});
    std::ranges::transform(values, static_cast<int64_t*>(view.mutable_data()),
                           [&](int64_t value) { return choose_.near(value); });
    return view;
  }

  View columns(int64_t width, int64_t state_width) {
    std::vector<int64_t> values(std::clamp<int64_t>(width, 0, 64));
    for (int64_t& column : values) column = choose_.below(static_cast<int>(state_width) + 1) - 1;
    return integers(values);
  }

  View table(DType dtype, int64_t steps, int64_t width) {
    const int64_t planes = choose_.flag() ? 3 : 5;
    const int64_t columns = std::clamp<int64_t>(width, 0, 64) + choose_.below(2);
    return dense(dtype, choose_.flag() ? Dims{planes, steps, columns} : Dims{planes, columns});
  }

 private:
  View make(DType dtype, const Dims& wanted, bool has_strides) {
    Dims shape;
    for (const int64_t extent : wanted) {
      if (!choose_.rarely() || choose_.flag()) shape.push_back(choose_.near(extent));
    }
    View view(nullptr, choose_.rarely() ? any_dtype() : dtype, shape);
    long double below = 0;
    long double above = 1;
    long double size = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (has_strides) view.strides[axis] = choose_.near(choose_.below(90) - 30);
      const long double reach = (static_cast<long double>(shape[axis]) - 1) * view.strides[axis];
      (reach < 0 ? below : above) += reach;
      size *= std::max<int64_t>(shape[axis], 0);
    }
    if (size == 0) {
      view.data = choose_.memory(0);
    } else if (size <= 1e5 && above - below <= 1e5) {
      const int64_t element = size_of(view.dtype);
      char* first =
          choose_.memory(static_cast<int64_t>(above - below) * element, element * choose_.below(4));
      for (int64_t i = 0; i < std::min<int64_t>(static_cast<int64_t>(above - below) * element, 16);
           ++i) {
        first[i] = static_cast<char>(choose_.below(256));
      }
      view.data = first - static_cast<int64_t>(below) * element;
    } else if (size > 0x1p57L || above - below > 0x1p60L) {
      view.data = choose_.memory(8);
    }
    return view;
  }

  Choices& choose_;
};

void call_hold_last(Choices& choose, Views& views) {
  const View x = views.strided(views.any_dtype(), {views.extent(), views.extent(), views.extent()});
  const View y = choose.rarely() ? x : views.dense(x.dtype, x.shape);
  const int64_t window = choose.near(choose.below(12));
  hold_last(x, window, choose.near(choose.below(6) - 3), y);
}

void call_affine(Choices& choose, Views& views) {
  const Dims shape{views.extent(), views.extent(), views.extent()};
  const View x = views.strided(views.any_dtype(), shape);
  const View table = views.table(compute_dtype(x.dtype, x.dtype), shape[1], shape[2]);
  const View y = choose.below(4) == 3 ? x : views.dense(result_dtype(x.dtype), x.shape);
  if (choose.flag()) return affine(x, table, y);
  const View state = views.strided(views.any_dtype(), {shape[0], 3});
  affine(x, table, {state, views.columns(shape[2], 3)}, y);
}

void call_bins(Choices& choose, Views& views) {
  const View in = views.strided(views.any_dtype(), {views.extent(), views.extent()});
  const BinTokenizer bins(static_cast<Bins>(choose.below(2)));
  if (choose.flag())
    return bins.encode(in, choose.rarely() ? in : views.dense(DType::kInt32, in.shape));
  bins.decode(in, views.dense(DType::kFloat32, in.shape));
}

void call_make_table(Choices& choose, Views& views) {
  const Dims shape{views.extent(), views.extent()};
  const Formula formula{static_cast<Mode>(choose.below(3)),
                        static_cast<Convention>(choose.below(4)),
                        static_cast<Direction>(choose.below(2))};
  const View first = views.strided(views.any_dtype(), shape);
  const View second = views.strided(views.any_dtype(), shape);
  const View mask = views.dense(DType::kBool, {shape[1]});
  const View table =
      views.dense(DType::kFloat32, table_shape(formula, first.shape, choose.near(shape[1])));
  make_table(formula, first, second, choose.flag() ? &mask : nullptr, table);
}

void call_on_episodes(Choices& choose, Views& views, bool statistics) {
  const int64_t frames = 1 + choose.below(40);
  const int64_t width = views.extent();
  const DType dtype = choose.below(4) == 3 ? views.any_dtype() : DType::kFloat32;
  EpisodesView episodes{views.strided(dtype, {frames, width}), std::nullopt,
                        views.integers({0, frames / 3, frames})};
  if (!choose.rarely()) episodes.state = views.strided(dtype, {frames, 3});
  ChunkWindow window{choose.near(views.extent()), choose.near(-choose.below(4)),
                     choose.near(choose.below(4)), choose.near(1 + choose.below(3))};
  if (statistics) {
    if (window.horizon > 100 && window.horizon <= kMaxStatsCells) return;  // Right, but slow.
    compute_stats(episodes, {window,
                             {{choose.flag()}},
                             static_cast<Edge>(choose.below(3)),
                             {0.2},
                             true,
                             choose.near(choose.below(2) * 9000)});
    return;
  }
  std::vector<int64_t> starts(choose.below(7));
  for (int64_t& start : starts) start = choose.below(static_cast<int>(frames));
  const int64_t batch = std::ssize(starts);
  const auto out = static_cast<DType>(9 + choose.below(4));
  ChunkTransform transform;
  if (choose.flag()) transform.delta_columns = views.columns(width, 3);
  if (choose.flag())
    transform.action_table = views.table(compute_dtype(dtype, out), window.horizon, width);
  if (choose.flag()) transform.state_table = views.dense(compute_dtype(dtype, out), {3, 3});
  window.state_steps.resize(choose.among<int64_t>({0, 0, 1, 3, kMaxStateSteps + choose.below(2)}));
  for (std::size_t k = 0; k < window.state_steps.size(); k += 1 + k)
    window.state_steps[k] = choose.near(-choose.below(9));
  const int64_t steps = std::ssize(window.state_steps);
  const int64_t state_width = 3 + choose.below(3);
  Chunks chunks{
      views.dense(out, {batch, window.horizon, width + choose.below(12)}),
      views.dense(out, steps > 0 ? Dims{batch, steps, state_width} : Dims{batch, state_width}),
      views.dense(DType::kBool, {batch, window.horizon})};
  if (steps > 0 || choose.rarely()) chunks.state_is_pad = views.dense(DType::kBool, {batch, steps});
  gather_chunks(episodes, views.integers(starts), window, transform, chunks);
}

void call_mix_chunks(Choices& choose, Views& views) {
  const int64_t frames = 1 + choose.below(40);
  const int64_t width = 1 + choose.below(9);
  const EpisodesView episodes{views.dense(DType::kFloat32, {frames, width}),
                              views.dense(DType::kFloat32, {frames, 3}),
                              views.integers({0, frames / 3, frames})};
  const int64_t horizon = 1 + choose.below(5);
  const Chunker plain(episodes, {.window = {horizon}});
  const Chunker other(episodes, {.window = {horizon + (choose.rarely() ? 1 : 0), -1, 2, 2}});
  const int64_t batch = choose.below(7);
  std::vector<int64_t> starts(batch);
  std::vector<int64_t> rows(batch);
  for (int64_t i = 0; i < batch; ++i) {
    starts[i] = choose.below(static_cast<int>(frames));
    rows[i] = batch - 1 - i;
  }
  const int64_t count = choose.below(static_cast<int>(batch) + 1);
  const Chunks chunks{views.dense(DType::kFloat32, {batch, horizon, width}),
                      views.dense(DType::kFloat32, {batch, 3}),
                      views.dense(DType::kBool, {batch, horizon})};
  const std::vector<MixedSource> sources{
      {&plain, choose.near(count)},
      {choose.rarely() ? nullptr : &other, choose.near(batch - count)}};
  const View frames_view = views.integers(starts);
  mix_chunks(sources, frames_view, views.integers(rows), chunks);
}

}  // namespace

bool shapes(std::string_view input) {
  Choices choose(input);
  Views views(choose);
  return is_accepted([&] {
    switch (const int64_t op = choose.below(7)) {
      case 0: return call_hold_last(choose, views);
      case 1: return call_affine(choose, views);
      case 2: return call_make_table(choose, views);
      case 5: return call_mix_chunks(choose, views);
      case 6: return call_bins(choose, views);
      default: return call_on_episodes(choose, views, op == 3);
    }
  });
}

}  // namespace stepform::fuzz
