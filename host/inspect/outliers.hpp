#pragma once

// Which episodes are unlike the rest, and why.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/inspect/profile.hpp"
#include "stepform/inspect.hpp"

namespace stepform::host {

/// The turn that a column's largest step is, if it wraps there. Else 0.
double turn_of(const ColumnProfile& column);

/// What some episodes are usually like.
class Baseline {
 public:
  /// The profiles have `width` columns of actions.
  Baseline(std::span<const Profile> profiles, std::int64_t width, const DataNames& names);

  /// Nothing for an episode that is like them.
  std::optional<Inspection::Marked> judge(const Profile& profile) const;

 private:
  /// Medians over the episodes, and two upper deciles.
  struct Column {
    double size, reach, range, jump;
    double run_share, most_run_share, most_run;
  };
  /// A role's columns, and what is usual among them.
  struct Track {
    std::int64_t first, end;
    double reach, range, most_range;
  };

  void measure(std::span<const Profile* const> profiles);
  bool judge_scale(const Profile& profile, const Track& track, Inspection::Marked& marked) const;
  void judge_spikes(const Profile& profile, const Track& track, Inspection::Marked& marked) const;
  void judge_runs(const Profile& profile, const Track& track, Inspection::Marked& marked) const;
  std::string name(std::int64_t column) const;
  /// Adds a reason about the first of these columns, which counts the others.
  void add_reason(const char* kind, const std::vector<std::int64_t>& columns,
                  const std::string& text, Inspection::Marked& marked) const;

  std::int64_t width_;
  const DataNames* names_;
  std::vector<Column> columns_;
  std::vector<Track> tracks_;
};

}  // namespace stepform::host
