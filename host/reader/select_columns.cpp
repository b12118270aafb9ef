#include <algorithm>
#include <span>

#include "host/message.hpp"
#include "stepform/reader.hpp"

namespace stepform {
namespace {

using Names = std::vector<std::string>;

constexpr std::array kKeyColumns{"episode_index", "frame_index", "index"};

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

Columns select_columns(const Names& available, const ReadOptions& options,
                       const std::string& source) {
  if (options.actions && options.actions->empty()) host::fail("actions must name a column");
  Columns columns{options.actions ? *options.actions : first_present(kActionColumns, available),
                  options.state ? *options.state : first_present(kStateColumns, available),
                  those_present(kKeyColumns, available)};
  if (std::ranges::count(available, "index") > 1) std::erase(columns.keys, "index");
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
