#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "host/inspect/profile.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr int64_t kSizeFrames = 16;
// A spike lasts at most so many frames, and is compared with so many steps on either side.
constexpr int64_t kSpikeFrames = 5;
constexpr int64_t kAroundFrames = 8;
// Fewer rows between NaN may be evenly spread by chance.
constexpr int64_t kLeastHeldRows = 4;
// An action is idle if it would take a thousand such steps to cross its episode's range.
constexpr float kIdleShare = 1e-3F;

/// Infinity becomes NaN, which no comparison takes.
float finite_or_nan(float x) { return x + 0 * x; }

/// The running values of all columns, side by side, so that a row is one loop over vectors.
struct Running {
  static constexpr int64_t kFields = 8;
  float *low, *high, *jump, *jump_frame, *run, *longest, *run_end, *bad;
};

Running scan_rows(const TrackRows& rows, std::vector<float>& scratch) {
  const int64_t width = rows.width;
  scratch.assign(Running::kFields * width, 0);
  const auto field = [&](int64_t place) { return scratch.data() + place * width; };
  const Running all{field(0), field(1), field(2), field(3), field(4), field(5), field(6), field(7)};
  std::fill_n(all.low, width, ColumnProfile().low);
  std::fill_n(all.high, width, ColumnProfile().high);
  std::fill_n(all.run, width, -1.F);  // The first row is compared with itself.
  for (int64_t frame = 0; frame < rows.frames; ++frame) {
    const float* const row = rows[frame];
    const float* const before = rows[std::max<int64_t>(frame - 1, 0)];
    const auto now = static_cast<float>(frame);
#pragma omp simd
    for (int64_t c = 0; c < width; ++c) {
      const float x = finite_or_nan(row[c]);
      const float step = std::abs(x - finite_or_nan(before[c]));
      const float low = all.low[c];
      const float high = all.high[c];
      const float jump = all.jump[c];
      const float jump_frame = all.jump_frame[c];
      const float longest = all.longest[c];
      const float run_end = all.run_end[c];
      const float longer = all.run[c] + 1;
      const float run = step == 0 ? longer : 0;
      all.low[c] = x < low ? x : low;
      all.high[c] = x > high ? x : high;
      all.jump[c] = step > jump ? step : jump;
      all.jump_frame[c] = step > jump ? now : jump_frame;
      all.run[c] = run;
      all.longest[c] = run > longest ? run : longest;
      all.run_end[c] = run > longest ? now : run_end;
      all.bad[c] += 0 * x;
    }
  }
  return all;
}

float size_of(const TrackRows& rows, int64_t column) {
  std::array<float, kSizeFrames> sizes{};
  const int64_t count = std::min(kSizeFrames, rows.frames);
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float x = rows[(2 * i + 1) * rows.frames / (2 * count)][column];
    if (std::isfinite(x)) sizes[found++] = std::abs(x);
  }
  float* const quartile = sizes.data() + std::max<int64_t>(found - 1, 0) * 3 / 4;
  std::nth_element(sizes.data(), quartile, sizes.data() + found);
  return *quartile;
}

/// Notes the step to `frame`, and whether a step near it goes back.
void note_jump(const TrackRows& rows, int64_t column, int64_t frame, ColumnProfile& own) {
  const auto step_to = [&](int64_t row) { return rows[row][column] - rows[row - 1][column]; };
  own.from = rows[frame - 1][column];
  own.to = rows[frame][column];
  const auto backwards = [&](int64_t row) { return -step_to(row) / step_to(frame); };
  const int64_t first = std::max<int64_t>(frame - kAroundFrames, 1);
  const int64_t end = std::min(frame + kAroundFrames + 1, rows.frames);
  int64_t back = frame;
  for (int64_t row = first; row < end; ++row) {
    if (std::abs(row - frame) <= kSpikeFrames && backwards(row) > std::max(backwards(back), 0.5F))
      back = row;
  }
  const bool is_first = back == frame && frame == 1;
  own.jump_frame = static_cast<float>(is_first ? 0 : std::min(frame, back));
  own.around = -1;
  if (back == frame && !is_first && frame + 1 < rows.frames) return;
  own.around = 0;
  for (int64_t row = first; row < end; ++row) {
    if (row != frame && row != back) own.around = std::max(own.around, std::abs(step_to(row)));
  }
}

/// Gives whether all the values are finite.
bool add_columns(std::span<ColumnProfile> columns, const TrackRows& rows, int64_t earlier_frames,
                 std::vector<float>& scratch) {
  const Running all = scan_rows(rows, scratch);
  const auto earlier = static_cast<float>(earlier_frames);
  for (int64_t c = 0; c < rows.width; ++c) {
    ColumnProfile& own = columns[c];
    own.low = std::min(own.low, all.low[c]);
    own.high = std::max(own.high, all.high[c]);
    if (rows.frames > earlier_frames) own.size = size_of(rows, c);
    if (all.jump[c] > own.jump()) {
      // Past 2^24 frames, a float is only near the frame.
      note_jump(rows, c, std::min(static_cast<int64_t>(all.jump_frame[c]), rows.frames - 1), own);
      own.jump_frame += earlier;
    }
    if (all.longest[c] > own.run) {
      own.run = all.longest[c];
      own.run_end = earlier + all.run_end[c];
    }
  }
  return std::all_of(all.bad, all.bad + rows.width, [](float sum) { return sum == 0; });
}

/// A dimension that hardly moves beside the others only wobbles, so it takes their range.
int64_t count_idle(std::span<const ColumnProfile> columns, const TrackRows& rows,
                   std::vector<float>& limits) {
  limits.clear();
  for (const ColumnProfile& own : columns) {
    if (own.range() > 0) limits.push_back(own.range());
  }
  if (limits.empty()) return rows.frames - 1;
  const auto quartile = limits.begin() + (std::ssize(limits) - 1) * 3 / 4;
  std::ranges::nth_element(limits, quartile);
  const float usual = *quartile;
  limits.clear();
  for (const ColumnProfile& own : columns)
    limits.push_back(kIdleShare * std::max(own.range(), usual));
  int64_t idle = 0;
  for (int64_t frame = 1; frame < rows.frames; ++frame) {
    int64_t c = 0;
    while (c < rows.width && !(std::abs(rows[frame][c] - rows[frame - 1][c]) > limits[c])) ++c;
    idle += static_cast<int64_t>(c == rows.width);
  }
  return idle;
}

/// The greatest common divisor of the frames that have such a value, and their number.
template <class Test>
std::array<int64_t, 2> frames_with(const TrackRows& rows, const Test& test) {
  int64_t divisor = 0;
  int64_t count = 0;
  for (int64_t frame = 0; frame < rows.frames && divisor != 1; ++frame) {
    if (std::none_of(rows[frame], rows[frame] + rows.width, test)) continue;
    divisor = std::gcd(divisor, frame);
    ++count;
  }
  return {divisor, count};
}

void note_not_finite(Profile& profile, const TrackRows& rows, int64_t first_column, int64_t step) {
  for (int64_t frame = 0; frame < rows.frames && profile.bad_frame < 0; frame += step) {
    const float* const bad = std::find_if(rows[frame], rows[frame] + rows.width,
                                          [](float x) { return !std::isfinite(x); });
    if (bad == rows[frame] + rows.width) continue;
    profile.bad_frame = profile.frames + frame;
    profile.bad_column = first_column + (bad - rows[frame]);
    profile.is_infinite = std::isinf(*bad);
  }
}

}  // namespace

void add_piece(Profile& profile, const TrackRows& actions, const TrackRows& state,
               std::vector<float>& scratch) {
  profile.columns.resize(actions.width + state.width);
  if (profile.frames > 0) profile.gaps.push_back(profile.frames);
  const std::span own = std::span(profile.columns).first(actions.width);
  // A game's log has 0 or NaN between the rows that it holds.
  auto held = frames_with(actions, [](float x) { return std::abs(x) > 0; });
  if (!add_columns(own, actions, profile.frames, scratch)) {
    const auto written = frames_with(actions, [](float x) { return !std::isnan(x); });
    const bool is_log = written[0] > 1 && written[1] >= kLeastHeldRows &&
                        written[1] == (actions.frames - 1) / written[0] + 1;
    note_not_finite(profile, actions, 0, is_log ? written[0] : 1);
    if (is_log) held = written;
  }
  if (!add_columns(std::span(profile.columns).last(state.width), state, profile.frames, scratch))
    note_not_finite(profile, state, actions.width, 1);
  profile.hold_window = std::gcd(profile.hold_window, held[0]);
  profile.pressed_frames += held[1];
  profile.idle_frames += count_idle(own, actions, scratch);
  profile.frames += actions.frames;
}

}  // namespace stepform::host
