#include <algorithm>

#include "host/message.hpp"
#include "host/reader/arrow/hidden_episodes.hpp"
#include "host/reader/episode_marks.hpp"

namespace stepform::host {

using std::int64_t;

void StepCounters::bind(const BatchStream& stream, const std::vector<std::string>& keys,
                        const std::string& source) {
  counters_.resize(kCounterColumns.size());
  for (std::size_t i = 0; i < counters_.size(); ++i) {
    const char* const name = kCounterColumns.at(i);
    counters_[i].column.reset();
    if (std::ranges::count(keys, name) > 0)
      counters_[i].column = Column::if_usable(stream, name, source, /*may_be_time=*/true);
  }
}

std::optional<std::string> StepCounters::find_restart(const BatchRows& rows) {
  for (Counter& counter : counters_) {
    if (auto restart = restart_of(counter, rows)) return restart;
  }
  return std::nullopt;
}

bool StepCounters::counts_rows() const {
  return std::ranges::any_of(counters_, [](const Counter& counter) {
    return counter.rises > 1 && counter.last - *counter.first == static_cast<double>(counter.rises);
  });
}

std::optional<std::string> StepCounters::restart_of(Counter& counter, const BatchRows& rows) try {
  if (!counter.column) return std::nullopt;
  std::vector<double> values(rows.count);
  counter.column->expect_width(1);
  counter.column->read(rows, values.data(), 1);
  if (!counter.first) counter.first = counter.last = values[0];
  for (int64_t row = 0; row < rows.count; ++row) {
    const double value = values[row];
    const bool falls = value < counter.last;
    // A flag rises only once.
    if (falls && counter.rises > 1 && (value == 0 || value == 1 || value == counter.first)) {
      return message(counter.column->label(), ", row ", rows.source_row + row,
                     ": it goes back from ", counter.last, " to ", value);
    }
    counter.rises = falls ? 0 : counter.rises + static_cast<int64_t>(value > counter.last);
    counter.last = value;
  }
  return std::nullopt;
} catch (const DataError&) {  // With nulls or vectors, it is no counter.
  return std::nullopt;
}

int64_t steps_in_a_row(const ColumnGroup& actions, const ColumnGroup& state) {
  int64_t steps = 0;
  bool has_matrix = false;
  for (const ColumnGroup* group : {&actions, &state}) {
    for (const Column& column : group->columns()) {
      const std::vector<int64_t> shape = column.shape();
      if (shape.empty() || column.is_tensor()) return 0;
      if (steps == 0) steps = shape[0];
      if (shape[0] != steps && shape[0] != steps + 1) return 0;  // The state after the last step.
      has_matrix = has_matrix || shape.size() > 1;
    }
  }
  return has_matrix && steps >= kLeastStepsInARow ? steps : 0;
}

}  // namespace stepform::host
