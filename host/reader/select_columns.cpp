#include <algorithm>
#include <span>

#include "host/message.hpp"
#include "host/reader/episode_hints.hpp"
#include "host/reader/episode_marks.hpp"
#include "host/reader/select_columns.hpp"
#include "stepform/reader.hpp"

namespace stepform {
namespace {

using Names = std::vector<std::string>;

constexpr std::array kFrameColumns{"frame_index", "index", "timestamp"};

[[noreturn]] void fail_missing(const std::string& wanted, const Names& available,
                               const std::string& source) {
  constexpr std::size_t kMostListed = 40;
  std::string listed;
  for (std::size_t i = 0; i < std::min(available.size(), kMostListed); ++i) {
    listed += (i == 0 ? "" : ", ") + available[i];
  }
  host::fail<DataError>(source, ": there is no column ", wanted, "; the columns are ", listed,
                        available.size() > kMostListed ? ", ..." : "");
}

Names those_present(std::span<const char* const> names, const Names& available) {
  Names present;
  for (const char* name : names) {
    if (std::ranges::find(available, name) != available.end()) present.emplace_back(name);
  }
  return present;
}

Names first_present(std::span<const char* const> names, const Names& available) {
  Names present = those_present(names, available);
  present.resize(std::min<std::size_t>(present.size(), 1));
  return present;
}

}  // namespace

Names host::episode_columns(const Names& available) {
  if (std::ranges::count(available, "episode_index") > 0) return {"episode_index"};
  Names columns = those_present(kEndColumns, available);
  for (const std::string& name : those_present(kBeginColumns, available)) columns.push_back(name);
  const auto named = std::ranges::find_if(available, names_an_episode);
  if (named != available.end()) columns.insert(columns.begin(), *named);
  return columns;
}

std::string host::other_time_column(const Names& available) {
  std::string least;  // So that the order of the columns does not count.
  for (const std::string& name : available) {
    if (name == "timestamp" || name == "frame_index") return "";
    if (names_a_time(name) && (least.empty() || name < least)) least = name;
  }
  return least;
}

Names host::hint_columns(const Names& available, const Names& marking) {
  Names columns;
  if (std::ranges::count(available, "frame_index") > 0) return columns;
  const bool has_times = std::ranges::count(available, "timestamp") > 0;
  const auto is_step = [](const std::string& name) { return hint_of(name) == Hint::kStep; };
  // Marked episodes may have flags of their own, and their times show restarts and pauses.
  const auto helps = [&](Hint hint) {
    if (hint == Hint::kRow && std::ranges::any_of(available, is_step)) return false;
    if (hint == Hint::kStep || hint == Hint::kRow) return marking.empty() || !has_times;
    if (hint == Hint::kLabel) return std::ranges::count(marking, "episode_index") == 0;
    return hint != Hint::kNone && marking.empty();
  };
  const std::string times = other_time_column(available);
  for (const std::string& name : available) {
    const bool is_times = !times.empty() && name == times;
    if ((is_times || helps(hint_of(name))) && std::ranges::count(marking, name) == 0 &&
        std::ranges::count(available, name) == 1) {
      columns.push_back(name);
    }
  }
  return columns;
}

Columns select_columns(const Names& available, const ReadOptions& options,
                       const std::string& source) {
  if (options.actions && options.actions->empty()) host::fail("actions must name a column");
  Columns columns{options.actions ? *options.actions : first_present(kActionColumns, available),
                  options.state ? *options.state : first_present(kStateColumns, available),
                  host::episode_columns(available),
                  {}};
  columns.keys = columns.episodes;
  for (const std::string& name : those_present(kFrameColumns, available)) {
    // Only a `frame_index` can stop a reading.
    if (name == "frame_index" || std::ranges::count(available, name) == 1) {
      columns.keys.push_back(name);
    }
  }
  for (const std::string& name : host::hint_columns(available, columns.episodes)) {
    if (name != "index") columns.keys.push_back(name);  // That is there already.
  }
  if (columns.actions.empty()) {
    fail_missing(host::message("'", kActionColumns[0], "' or '", kActionColumns[1], "'"), available,
                 source);
  }
  for (const Names* names : {&columns.actions, &columns.state, &columns.keys}) {
    for (const std::string& name : *names) {
      const auto count = std::ranges::count(available, name);
      if (count == 0) fail_missing("'" + name + "'", available, source);
      if (count > 1) host::fail<DataError>(source, ": ", count, " columns are named '", name, "'");
    }
  }
  return columns;
}

}  // namespace stepform
