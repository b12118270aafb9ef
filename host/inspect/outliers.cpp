// The margins beside the thresholds are those of the 160 episodes of nine real datasets.

#include <algorithm>
#include <cmath>
#include <functional>

#include "host/inspect/outliers.hpp"
#include "host/message.hpp"
#include "host/rules/series.hpp"
#include "host/rules/turns.hpp"
#include "host/rules/words.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using Marked = Inspection::Marked;

// So many episodes say what is usual as well as all of them would.
constexpr int64_t kMostCompared = 2048;
// A column's size over the largest magnitude of a usual episode, or the reverse for most of a
// role's columns. Real episodes reach 4.2, with ten frames of motions, and 1.4.
constexpr double kOtherScale = 6;
// An arm that rests at 0 in most episodes is no larger than the other arm when it moves.
constexpr double kBeyondRole = 2;
// A step over a usual episode's largest. Real ones reach 17.6, in a joint's velocity at a contact.
constexpr double kHugeJump = 25;
// A step that comes back may be smaller, if it stands alone among its neighbours. Real ones reach
// 7.3 in a rough column, whose usual largest step is a quarter of its range, and none is alone in a
// smooth one.
constexpr double kLoneJump = 3;
constexpr double kRoughLoneJump = 10;
constexpr double kAlone = 10;
// A run of equal values over the upper decile of the episodes' longest. Real ones reach 6.4, in a
// finger at its limit.
constexpr double kLongRun = 10;
constexpr double kLeastRun = 16;
// An episode with fewer frames need not move.
constexpr int64_t kLeastStillFrames = 8;

double run_share(const Profile& profile, int64_t column) {
  return profile.columns[column].run /
         static_cast<double>(std::max<int64_t>(profile.frames - 1, 1));
}

/// Moves the column with the most of some measure to the front.
template <class Measure>
void put_first(std::vector<int64_t>& columns, const Measure& measure) {
  std::iter_swap(columns.begin(), std::ranges::max_element(columns, {}, measure));
}

}  // namespace

double turn_of(const ColumnProfile& column) {
  if (column.jump() < kRadianTurn / 2) return 0;
  const ValueRange range{column.low, column.high};
  for (const double turn : {kRadianTurn, kDegreeTurn, range.ticks()}) {
    // A jump falls short of a turn by the motion of its step.
    if (turn > 0 && column.jump() > 0.8 * turn && range.ends_reached(turn) > 0) return turn;
  }
  return 0;
}

Baseline::Baseline(std::span<const Profile> profiles, int64_t width, const DataNames& names)
    : width_(width), names_(&names) {
  const int64_t count = std::min(std::ssize(profiles), kMostCompared);
  std::vector<const Profile*> compared;
  compared.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    compared.push_back(&profiles[i * std::ssize(profiles) / count]);
  measure(compared);
  // Among a few episodes, one in other units would move the medians.
  const auto is_scaled = [&](const Profile* profile) {
    Marked unused;
    return std::ranges::any_of(tracks_,
                               [&](auto& own) { return judge_scale(*profile, own, unused); });
  };
  if (std::erase_if(compared, is_scaled) > 0 && !compared.empty()) measure(compared);
}

void Baseline::measure(std::span<const Profile* const> profiles) {
  columns_.clear();
  tracks_.clear();
  const int64_t columns = std::ssize(profiles.front()->columns);
  // Of four episodes, one frozen, the upper median step is a usual one. Of two, it may be a spike.
  const double upper =
      profiles.size() > 2 ? 0.5 + 0.6 / static_cast<double>(profiles.size() - 1) : 0.5;
  for (int64_t c = 0; c < columns; ++c) {
    const auto usual = [&](double share, const auto& measure) {
      Series values;
      for (const Profile* const profile : profiles) {
        if (profile->columns[c].has_values()) values.push_back(measure(*profile));
      }
      return quantile(std::move(values), share);
    };
    const auto of = [c](auto member) {
      return [=](const Profile& profile) { return std::invoke(member, profile.columns[c]); };
    };
    const auto share = [c](const Profile& profile) { return run_share(profile, c); };
    columns_.push_back({usual(0.5, of(&ColumnProfile::size)), usual(0.5, of(&ColumnProfile::reach)),
                        usual(upper, of(&ColumnProfile::range)),
                        usual(upper, of(&ColumnProfile::jump)), usual(0.5, share),
                        usual(0.9, share), usual(0.9, of(&ColumnProfile::run))});
  }
  for (const auto& [first, end] : {std::pair<int64_t, int64_t>{0, width_}, {width_, columns}}) {
    Series reaches;
    Series ranges;
    for (int64_t c = first; c < end; ++c) {
      if (columns_[c].reach > 0) reaches.push_back(columns_[c].reach);
      if (columns_[c].range > 0) ranges.push_back(columns_[c].range);
    }
    if (!reaches.empty())
      tracks_.push_back(
          {first, end, quantile(reaches, 0.75), quantile(ranges, 0.75), quantile(ranges, 1)});
  }
}

std::optional<Marked> Baseline::judge(const Profile& profile) const {
  Marked marked{profile.episode, profile.dataset};
  for (const Track& track : tracks_) {
    if (!judge_scale(profile, track, marked)) judge_spikes(profile, track, marked);
    judge_runs(profile, track, marked);
  }
  if (profile.bad_frame >= 0) {
    add_reason(
        "NaN", {profile.bad_column},
        message(profile.is_infinite ? "is infinite" : "is NaN", " at frame ", profile.bad_frame),
        marked);
  }
  marked.has_only_gaps = marked.reasons.empty();
  if (const std::size_t gaps = profile.gaps.size(); gaps > 0) {
    marked.kinds.emplace_back("gap");
    marked.reasons.push_back(
        message("gap: frames are missing before frame ", profile.gaps[0],
                gaps > 1 ? message(", and in ", gaps - 1, " more places") : ""));
  }
  return marked.reasons.empty() ? std::nullopt : std::optional(std::move(marked));
}

bool Baseline::judge_scale(const Profile& profile, const Track& track, Marked& marked) const {
  std::vector<int64_t> larger;
  std::vector<int64_t> smaller;
  int64_t moving = 0;
  for (int64_t c = track.first; c < track.end; ++c) {
    const ColumnProfile& own = profile.columns[c];
    const Column& usual = columns_[c];
    // A button that is seldom held stays at 0 in most episodes, and has no scale.
    if (usual.reach > 0 &&
        own.size > std::max(kOtherScale * usual.reach, kBeyondRole * track.reach))
      larger.push_back(c);
    if (usual.size == 0 || usual.range == 0) continue;
    ++moving;
    if (own.range() > 0 && kOtherScale * own.reach() < usual.size) smaller.push_back(c);
  }
  const bool is_larger = !larger.empty();
  if (!is_larger && 2 * std::ssize(smaller) <= moving) return false;
  std::vector<int64_t>& columns = is_larger ? larger : smaller;
  // The one that varies least between episodes gives the truest factor.
  put_first(columns, [&](int64_t c) { return columns_[c].size / (columns_[c].range + 1e-30); });
  const double size = profile.columns[columns[0]].size;
  const Column& usual = columns_[columns[0]];
  const double factor = size / (usual.size > 0 ? usual.size : usual.reach);
  add_reason("scale", columns, message("is ", digits(factor, 3), " times as large as usual"),
             marked);
  return true;
}

void Baseline::judge_spikes(const Profile& profile, const Track& track, Marked& marked) const {
  std::vector<int64_t> columns;
  for (int64_t c = track.first; c < track.end; ++c) {
    const ColumnProfile& own = profile.columns[c];
    const Column& usual = columns_[c];
    const double jump = own.jump();
    // It must matter beside the motion of its column, of the role, and of this episode.
    if (jump <= std::max({usual.range / 2, track.range / 4, own.range() / 3.0})) continue;
    // So does a quaternion change its sign.
    const bool flips =
        std::abs(own.from + own.to) < jump / 10 && own.reach() < std::max(2 * usual.reach, 1.01);
    if (flips || turn_of(own) > 0) continue;
    const bool is_lone = own.around >= 0 && jump > kAlone * own.around;
    const double lone = 4 * usual.jump > usual.range ? kRoughLoneJump : kLoneJump;
    // A column that is usually still may be a gripper or a button, in use for once.
    const bool is_odd = usual.jump > 0
                            ? jump > (is_lone ? lone : kHugeJump) * usual.jump
                            : is_lone && track.range > 0 && jump > kBeyondRole * track.most_range;
    if (is_odd) columns.push_back(c);
  }
  if (columns.empty()) return;
  put_first(columns, [&](int64_t c) { return profile.columns[c].jump(); });
  const ColumnProfile& own = profile.columns[columns[0]];
  add_reason("spike", columns,
             message("jumps by ", digits(own.jump(), 3), " at frame ", std::llround(own.jump_frame),
                     ", where ", digits(columns_[columns[0]].jump, 2), " is the usual most"),
             marked);
}

void Baseline::judge_runs(const Profile& profile, const Track& track, Marked& marked) const {
  std::vector<int64_t> columns;
  const auto steps = static_cast<double>(profile.frames - 1);
  for (int64_t c = track.first; c < track.end; ++c) {
    const ColumnProfile& own = profile.columns[c];
    const Column& usual = columns_[c];
    const bool usually_moves =
        usual.run_share < 0.1 || (usual.run_share < 0.5 && usual.most_run_share < 0.9);
    const bool is_still = own.has_values() && own.range() == 0 && usual.range > 0 &&
                          profile.frames >= kLeastStillFrames;
    const double longest = kLongRun * std::max(usual.most_run, usual.most_run_share * steps);
    if ((is_still && usually_moves) || own.run > std::max(longest, kLeastRun)) columns.push_back(c);
  }
  if (columns.empty()) return;
  put_first(columns, [&](int64_t c) { return profile.columns[c].run; });
  const ColumnProfile& own = profile.columns[columns[0]];
  add_reason("frozen", columns,
             message("does not change from frame ", std::llround(own.run_end - own.run), " to ",
                     std::llround(own.run_end)),
             marked);
}

std::string Baseline::name(int64_t column) const {
  return column < width_ ? "action " + label(names_->actions, column)
                         : "state " + label(names_->state, column - width_);
}

void Baseline::add_reason(const char* kind, const std::vector<int64_t>& columns,
                          const std::string& text, Marked& marked) const {
  const std::size_t others = columns.size() - 1;
  marked.kinds.emplace_back(kind);
  marked.reasons.push_back(message(kind, ": ", name(columns[0]), " ", text,
                                   others > 0 ? message(" (and ", others, " more like it)") : ""));
  marked.dimensions.insert(marked.dimensions.end(), columns.begin(), columns.end());
}

}  // namespace stepform::host
