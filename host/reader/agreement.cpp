#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "host/message.hpp"
#include "host/reader/agreement.hpp"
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

std::string row_shape_text(const RowShape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += message(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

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
