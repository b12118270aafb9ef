#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "host/message.hpp"
#include "host/reader/agreement.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/spelling.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

template <class T>
const T* entry_named(const ByName<T>& entries, const std::string& name) {
  const auto found = std::ranges::find(entries, name, &ByName<T>::value_type::first);
  return found == entries.end() ? nullptr : &found->second;
}

std::string row_shape_text(const RowShape& shape) { return to_string(write(shape)); }

int64_t values_in_row(const std::pair<std::string, RowShape>& column) {
  return std::accumulate(column.second.begin(), column.second.end(), int64_t{1}, std::multiplies());
}

void leave_column_out(SideColumns& columns, const std::string& name, const std::string& fault) {
  if (entry_named(columns.left_out, name) == nullptr) columns.left_out.emplace_back(name, fault);
}

void add_verdict(SideColumns& columns, const std::string& name, const ColumnVerdict& verdict,
                 const std::string& place) {
  if (const auto* fault = std::get_if<std::string>(&verdict))
    leave_column_out(columns, name, *fault);
  const auto* shape = std::get_if<RowShape>(&verdict);
  if (shape == nullptr) return;
  if (const RowShape* usual = entry_named(columns.kept, name); usual == nullptr) {
    columns.kept.emplace_back(name, *shape);
  } else if (*usual != *shape) {
    leave_column_out(columns, name,
                     message("its shape is ", row_shape_text(*shape), " in ", place, ", and ",
                             row_shape_text(*usual), " elsewhere"));
  }
}

void leave_widest_out(SideColumns& columns) {
  int64_t width = 0;
  for (const auto& column : columns.kept) width += values_in_row(column);
  while (width > kMaxWidth) {
    const auto widest = std::ranges::max_element(columns.kept, {}, values_in_row);
    leave_column_out(columns, widest->first,
                     message("its shape, ", row_shape_text(widest->second),
                             ", is too wide beside the other columns"));
    width -= values_in_row(*widest);
    columns.kept.erase(widest);
  }
}

std::string widths_text(const std::pair<int64_t, int64_t>& widths) {
  return message("actions of width ", widths.first, " and ",
                 widths.second > 0 ? message("a state of width ", widths.second) : "no state");
}

void check_same_widths(const ByName<std::pair<int64_t, int64_t>>& sources) {
  for (const auto& [name, widths] : sources) {
    const auto& [first, usual] = sources.front();
    if (widths == usual) continue;
    fail<DataError>(name, " has ", widths_text(widths), ", but ", first, " has ",
                    widths_text(usual),
                    ". A mixture pools its sources dimension by dimension: make them agree with ",
                    option("prepare"), ", ", option("actions"), " or ", option("state"),
                    ", or give each its own statistics");
  }
}

std::optional<std::string> function_of(const SourceFacts& source, const std::string& function) {
  const auto found = source.functions.find(function);
  return found == source.functions.end() ? std::nullopt : found->second;
}

}  // namespace

SideColumns side_columns(const ByName<ByName<ColumnVerdict>>& places) {
  SideColumns columns;
  for (const auto& [place, verdicts] : places) {
    const auto& [first_place, of_first] = places.front();
    for (const auto& column : of_first) {
      if (entry_named(verdicts, column.first) == nullptr)
        leave_column_out(columns, column.first, place + " has no such numbers");
    }
    for (const auto& [name, verdict] : verdicts) {
      if (entry_named(of_first, name) == nullptr)
        leave_column_out(columns, name, first_place + " has no such numbers");
      add_verdict(columns, name, verdict, place);
    }
  }
  std::erase_if(columns.kept, [&](const auto& column) {
    return entry_named(columns.left_out, column.first) != nullptr;
  });
  leave_widest_out(columns);
  return columns;
}

Agreement::Agreement(const std::vector<SourceFacts>& sources) {
  ByName<std::pair<int64_t, int64_t>> widths;
  for (const SourceFacts& source : sources) {
    if (source.widths) widths.emplace_back(source.name, *source.widths);
  }
  check_same_widths(widths);
  for (const SourceFacts& source : sources) {
    if (!source.layout) continue;
    schema = columns.empty() ? *source.layout : merged(schema, *source.layout);
    const ColumnSpec own = source.layout->names();
    if (std::ranges::count(columns, own) == 0) columns.push_back(own);
    is_prepared = is_prepared || !function_of(source, "prepare").value_or("").empty();
  }
  for (const char* function : {"prepare", "starts"}) {
    for (const SourceFacts& source : sources) {
      const std::optional<std::string> name = function_of(source, function);
      if (name != function_of(sources.front(), function)) {
        functions[function] = "";
      } else if (name) {
        functions.emplace(function, *name);
      }
    }
  }
}

RecipeOptions Agreement::options(const RecipeOptions& asked) const {
  RecipeOptions placed = paired(schema, asked, is_prepared);
  if (columns.empty()) return placed;
  ColumnSpec common = columns.front();
  for (const ColumnSpec& own : columns) {
    for (const Role role : kRoles) {
      if (own.of(role) != columns.front().of(role)) common.of(role).reset();
    }
  }
  placed.actions.columns = common.actions;
  placed.state.columns = common.state;
  placed.check();
  return placed;
}

std::pair<std::optional<Layout>, Orders> conform_episodes(const Layout& layout, bool is_prepared,
                                                          const std::string& name,
                                                          const std::optional<Layout>& like,
                                                          const std::string& like_name,
                                                          const RecipeOptions& options) {
  const Layout resampled = layout.at_rate(options.fps);
  Reordered found = conformed(resampled, like.value_or(resampled), options, name, like_name);
  if (is_prepared && !found.orders.empty()) {
    refuse("other_joints",
           message(name, " was prepared with its joints in another order than ", like_name,
                   " has: give its files in its place, with ", option("prepare")),
           options.accept);
    found.orders.clear();
  }
  const ColumnSpec asked{options.actions.columns, options.state.columns};
  const bool is_as_named = std::ranges::all_of(kRoles, [&](Role role) {
    return !asked.of(role) || asked.of(role) == found.layout.names().of(role);
  });
  return {is_as_named ? std::optional(found.layout) : std::nullopt, found.orders};
}

std::vector<std::optional<double>> source_rates(const Value& source_fps, std::size_t sources) {
  std::vector<std::optional<double>> rates;
  const auto* list = source_fps.as<Value::List>();
  for (const Value& given : list == nullptr ? Value::List{source_fps} : *list) {
    const std::optional<double> rate = rates.emplace_back(number_in(given));
    const bool is_rate = rate && *rate > 0 && std::isfinite(*rate) && given.as<bool>() == nullptr;
    if (!is_rate && !source_fps.is_null())
      fail(option("source_fps"), " must be positive, not ", to_string(source_fps));
  }
  if (rates.size() == 1) return std::vector(sources, rates.front());
  if (rates.size() != sources) {
    fail(option("source_fps"), " must be one rate, or one for each of the ", sources,
         " sources that have weights");
  }
  return rates;
}

}  // namespace stepform::host
