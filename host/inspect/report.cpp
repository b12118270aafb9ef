#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "host/inspect/report.hpp"
#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/rules/tables.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr std::size_t kMostShown = 30;

/// The names of some columns, under "actions", "state" or "others".
using ColumnKind = std::pair<std::string, std::vector<std::string>>;

std::array<ColumnKind, 3> columns_by_kind(const Layout& layout) {
  std::array<ColumnKind, 3> kinds{{{"actions", {}}, {"state", {}}, {"others", layout.available}}};
  for (const Role role : kRoles) {
    for (const Column& column : layout.columns(role)) {
      kinds.at(static_cast<int>(role)).second.push_back(column.name);
      std::erase(kinds[2].second, column.name);
    }
  }
  return kinds;
}

std::array<std::pair<const char*, int64_t>, 3> length_summary(std::vector<int64_t> lengths) {
  std::ranges::sort(lengths);
  const int64_t median = (lengths.at((lengths.size() - 1) / 2) + lengths[lengths.size() / 2]) / 2;
  return {{{"min", lengths.front()}, {"median", median}, {"max", lengths.back()}}};
}

int64_t frames_in(const Inspection& found) {
  return std::accumulate(found.lengths.begin(), found.lengths.end(), int64_t{0});
}

const std::vector<Inspection::Dimension>& dimensions_of(const Inspection& found, Role role) {
  return role == Role::kActions ? found.actions : found.state;
}

/// Empty for a dimension that has only its number.
std::vector<std::string> own_names(const InspectedData& data, Role role, int64_t width) {
  std::vector<std::string> names = (data.is_prepared ? Layout() : data.layout).labels(role, width);
  for (int64_t d = 0; d < width; ++d) {
    if (names[d] == std::to_string(d)) names[d].clear();
  }
  return names;
}

/// Those that are marked and those that were left out, in order.
std::vector<Inspection::Marked> odd_episodes(const Inspection& found, const InspectedData& data) {
  std::vector<Inspection::Marked> all = found.marked;
  for (const auto& [dataset, episode, reason] : data.left_out)
    all.push_back({.episode = episode, .dataset = dataset, .reasons = {"left out: " + reason}});
  std::ranges::stable_sort(all, {}, [&](const Inspection::Marked& own) {
    return std::pair(data.pools ? own.dataset : 0, own.episode);
  });
  return all;
}

Value relation_fields(const Inspection::Relation& own) {
  const char* kind = std::array{"position", "other_units", "motion"}.at(static_cast<int>(own.kind));
  return {Value::Fields{{"state", {own.column}},
                        {"kind", {std::string(kind)}},
                        {"lag", write(own.lag)},
                        {"factor", {own.factor}}}};
}

Value dimension_fields(const Inspection& found, const InspectedData& data, Role role) {
  const auto& dimensions = dimensions_of(found, role);
  const std::vector<std::string> names = own_names(data, role, std::ssize(dimensions));
  const auto number = [](double x) { return std::isnan(x) ? Value{} : Value{x}; };
  Value::List all;
  for (int64_t d = 0; d < std::ssize(dimensions); ++d) {
    const Inspection::Dimension& own = dimensions[d];
    all.push_back(
        {Value::Fields{{"dimension", {d}},
                       {"name", {names[d]}},
                       {"min", number(own.min)},
                       {"max", number(own.max)},
                       {"period", own.period > 0 ? Value{own.period} : Value{}},
                       {"begins_quaternion", {own.begins_quaternion}},
                       {"notes", {to_string(own)}},
                       {"follows", own.follows ? relation_fields(*own.follows) : Value{}}}});
  }
  return {std::move(all)};
}

void add_overview(const Inspection& found, const InspectedData& data, TextLines& lines) {
  std::string rate = data.rates.empty() ? "an unknown number of" : "";
  for (const double own : data.rates) (rate += rate.empty() ? "" : " and ") += digits(own, 6);
  TextLines lengths;
  for (const auto& [name, length] : length_summary(found.lengths))
    lengths.push_back(message(name, " ", grouped(length)));
  const int64_t frames = frames_in(found);
  lines.push_back(message(grouped(std::ssize(found.lengths)), " episodes, ", grouped(frames),
                          " frames, at ", rate, " fps"));
  lines.push_back("lengths: " + joined(lengths));
  lines.push_back("idle frames, where the action rests: " +
                  percent(static_cast<double>(found.idle_frames) / static_cast<double>(frames)));
  const auto kinds = columns_by_kind(data.layout);
  for (const auto& [kind, names] : kinds) {
    if (!names.empty()) lines.push_back(message(kind, ": ", joined(names)));
  }
  if (found.state.empty() && !kinds[2].second.empty())
    lines.push_back(
        message("No state was read. If another column is one, give ", option("state"), "."));
}

void add_dimensions(const Inspection& found, const InspectedData& data, Role role,
                    TextLines& lines) {
  const auto& dimensions = dimensions_of(found, role);
  if (dimensions.empty()) return;
  const std::vector<std::string> names = own_names(data, role, std::ssize(dimensions));
  const auto number = [](double x) { return std::isnan(x) ? "-" : digits(x, 4); };
  std::vector<TextLines> rows{{name_of(role), "min", "max"}};
  for (std::size_t d = 0; d < dimensions.size(); ++d) {
    rows.push_back({message(d, names[d].empty() ? "" : " ", names[d]), number(dimensions[d].min),
                    number(dimensions[d].max)});
  }
  const TextLines table = table_of(rows);
  lines.insert(lines.end(), {"", table[0]});
  for (std::size_t d = 0; d < dimensions.size(); ++d) {
    const std::string notes = to_string(dimensions[d]);
    lines.push_back(message(table[d + 1], notes.empty() ? "" : "  ", notes));
  }
}

void add_odd_episodes(const Inspection& found, const InspectedData& data, TextLines& lines) {
  const std::vector<Inspection::Marked> odd = odd_episodes(found, data);
  lines.insert(lines.end(), {"", "Episodes that are unlike the rest: " +
                                     (odd.empty() ? "none" : std::to_string(odd.size()))});
  for (std::size_t i = 0; i < std::min(odd.size(), kMostShown); ++i) {
    const std::string place = data.pools ? message("dataset ", odd[i].dataset, ", ") : "";
    for (const std::string& reason : odd[i].reasons)
      lines.push_back(message("  ", place, "episode ", odd[i].episode, ": ", reason));
  }
  if (odd.size() > kMostShown)
    lines.push_back(message("  and more; ", option("json", "to_dict()"), " lists them all"));
}

}  // namespace

InspectOptions inspect_options(const Layout& layout, int64_t width, int64_t state_width) {
  InspectOptions options{
      {layout.labels(Role::kActions, width), layout.labels(Role::kState, state_width)},
      std::vector<int64_t>(width, -1)};
  for (const auto& [d, column] : layout.namesakes()) {
    if (d < width) options.namesakes[d] = column;
  }
  for (const auto& [group, span] : layout.group_spans(Role::kActions)) {
    for (int64_t d = span.start; !group.is_absolute && d < span.stop; ++d)
      options.deltas_already.push_back(d);
  }
  return options;
}

Value report_fields(const Inspection& found, const InspectedData& data) {
  Value::Fields columns;
  for (const auto& [kind, names] : columns_by_kind(data.layout))
    columns.emplace_back(kind, write(names));
  Value::Fields lengths;
  for (const auto& [name, length] : length_summary(found.lengths))
    lengths.emplace_back(name, Value{length});
  Value::List episodes;
  for (const Inspection::Marked& own : odd_episodes(found, data)) {
    Value::Fields fields{{"episode", {own.episode}}, {"reasons", write(own.reasons)}};
    if (data.pools) fields.emplace_back("dataset", Value{own.dataset});
    episodes.push_back({std::move(fields)});
  }
  return {Value::Fields{{"columns", {std::move(columns)}},
                        {"fps", write(data.rates)},
                        {"num_episodes", {int64_t{std::ssize(found.lengths)}}},
                        {"num_frames", {frames_in(found)}},
                        {"lengths", {std::move(lengths)}},
                        {"idle_frames", {found.idle_frames}},
                        {"actions", dimension_fields(found, data, Role::kActions)},
                        {"state", dimension_fields(found, data, Role::kState)},
                        {"episodes", {std::move(episodes)}}}};
}

std::string report_text(const Inspection& found, const InspectedData& data) {
  TextLines lines;
  add_overview(found, data, lines);
  for (const Role role : kRoles) add_dimensions(found, data, role, lines);
  add_odd_episodes(found, data, lines);
  return text_of_lines(lines);
}

std::string advice_text(const std::vector<std::string>& problems, bool resamples,
                        const std::optional<std::string>& command) {
  TextLines lines;
  if (!problems.empty())
    lines = {"", "Other commands refuse this data, unless they are told as below:"};
  for (std::size_t i = 0; i < std::min(problems.size(), kMostShown); ++i)
    lines.push_back("  " + problems[i]);
  lines.emplace_back();
  if (!command) {
    lines.push_back(
        message("Every episode has NaN or infinity: mend them in ", option("prepare"), "."));
    return text_of_lines(lines);
  }
  if (resamples) {
    lines.push_back(message("Resampling loses increments, such as a mouse's motion, unless you ",
                            "give their columns as ", option("summed"), "."));
    lines.emplace_back();
  }
  lines.insert(lines.end(), {"To start from:", "  " + *command});
  return text_of_lines(lines);
}

Value leaving_out(const Inspection& found) {
  std::set<int64_t> kept(found.episodes.begin(), found.episodes.end());
  std::size_t unfit = 0;
  std::size_t with_nan = 0;
  for (const Inspection::Marked& own : found.marked) {
    if (own.has_only_gaps) continue;
    kept.erase(own.episode);
    ++unfit;
    with_nan += static_cast<std::size_t>(std::ranges::count(own.kinds, "NaN") > 0);
  }
  // A command line cannot name a negative episode.
  if (unfit > with_nan && !kept.empty() && *kept.begin() >= 0)
    return {Value::Fields{{"episodes", write(std::vector(kept.begin(), kept.end()))}}};
  if (with_nan == found.episodes.size()) return {};
  return {with_nan > 0 ? Value::Fields{{"skip_bad", {true}}} : Value::Fields{}};
}

}  // namespace stepform::host
