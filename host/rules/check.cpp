#include <algorithm>
#include <iterator>
#include <numeric>

#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/rules/check.hpp"
#include "host/rules/tables.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr std::size_t kMostProblems = 12;
constexpr std::size_t kLongestTitle = 24;

std::string scaling_words(Scaling mode, bool per_timestamp) {
  return message(names_of(mode).at(static_cast<int>(mode)), per_timestamp ? ", per timestamp" : "");
}

Value numbers_by_name(const std::map<std::string, double>& numbers) {
  Value::Fields fields;
  for (const auto& [name, number] : numbers) fields.emplace_back(name, Value{number});
  return {std::move(fields)};
}

TextLines row_of_table(const std::string& name, const Audit::Dimension& found,
                       const TextLines& fields) {
  TextLines row{name};
  for (const std::string& field : fields) {
    for (const auto* side : {&found.stored, &found.exact})
      row.push_back(side->contains(field) ? digits(side->at(field), 4) : "-");
  }
  row.push_back(found.outside ? percent(*found.outside) : "-");
  row.push_back(found.no_spread_cells ? std::to_string(*found.no_spread_cells) : "-");
  row.push_back(found.largest_normalized ? digits(*found.largest_normalized, 3) : "-");
  row.emplace_back(found.problems.empty() ? "" : "MISFIT");
  return row;
}

TextLines token_lines(const TokenReport& tokens) {
  std::vector<TextLines> rows{{"dimension", "rms error", "largest error"}};
  for (std::size_t d = 0; d < tokens.names.size(); ++d) {
    rows.push_back({tokens.names[d], digits(tokens.rms_error.at(d), 3),
                    digits(tokens.largest_error.at(d), 3)});
  }
  TextLines lines = table_of(rows);
  lines.insert(lines.begin(),
               message("tokens: ", digits(tokens.mean_tokens, 1, std::chars_format::fixed),
                       " a chunk, and at most ", tokens.most_tokens));
  return lines;
}

}  // namespace

Check::Check(RecipeOptions options, std::vector<std::string> differences, bool judges_all,
             double tolerance, bool draws)
    : options_(std::move(options)),
      differences_(std::move(differences)),
      judges_all_(judges_all),
      tolerance_(tolerance),
      draws_(draws) {}

Check::Track& Check::track_with(Role role, const std::string& key) {
  Track& track = tracks_[role];
  if (track.keys.empty() && role == Role::kActions) track.problems = differences_;
  if (std::ranges::count(track.keys, key) == 0) track.keys.push_back(key);
  return track;
}

void Check::add_unscaled(Role role, const std::string& key) { track_with(role, key); }

void Check::add(const CheckedPart& part, const std::vector<std::string>& names) {
  std::vector<std::vector<int64_t>> rows = part.rows;
  if (rows.empty()) {
    rows.emplace_back(names.size());
    std::iota(rows[0].begin(), rows[0].end(), 0);
  }
  const std::vector<int64_t>& first = rows[0];
  const bool is_pooled = rows.size() > 1;
  std::vector<int64_t> places = first;
  if (is_pooled) std::iota(places.begin(), places.end(), 0);
  if (places.empty() || std::ranges::max(places) >= part.exact.at("mean").view().size())
    fail("key '", escaped(part.key), "' is of dimensions that the data does not have");
  RecipeOptions view = of_dimensions(track_view(options_, part.role), first);
  view.actions.per_timestamp = options_.actions.per_timestamp && part.is_of_chunks;
  const bool is_whole_state = part.role == Role::kState && !is_pooled;
  Audit found = audit({part.stored, part.exact, part.role, view,
                       (is_whole_state ? options_ : part.chunk).parts(part.role), places,
                       judges_all_, tolerance_, part.share_between, draws_});

  const std::vector<bool> is_unscaled = options_.unscaled(part.role, std::ssize(names));
  Part shown{part.key.size() > kLongestTitle ? name_of(part.role) : escaped(part.key),
             scaling_words(found.mode, found.per_timestamp),
             {},
             {},
             {}};
  for (std::size_t i = 0; i < first.size(); ++i) {
    shown.names.push_back(escaped(names.at(first[i])));
    if (is_unscaled[first[i]]) found.dimensions[i].problems.clear();
    shown.misfits.push_back(!found.dimensions[i].problems.empty());
  }
  Track& track = track_with(part.role, part.key);
  if (track.dimensions.empty()) track.mode = found.mode;
  track.per_timestamp |= found.per_timestamp;
  track.problems.insert(track.problems.end(), found.problems.begin(), found.problems.end());
  for (const std::vector<int64_t>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      track.dimensions[row[i]] = {names.at(row[i]), found.dimensions.at(i)};
  }
  shown.audit = std::move(found);
  parts_.push_back(std::move(shown));
}

bool Check::Track::fits() const {
  const auto is_fine = [](const auto& own) { return own.second.found.problems.empty(); };
  return problems.empty() && std::ranges::all_of(dimensions, is_fine);
}

bool Check::fits() const {
  return std::ranges::all_of(tracks_, [](const auto& own) { return own.second.fits(); });
}

Value Check::to_value(Role role) const {
  if (!tracks_.contains(role)) return {};
  const Track& track = tracks_.at(role);
  Value::List dimensions;
  for (const auto& [d, own] : track.dimensions) {
    dimensions.push_back({Value::Fields{{"dimension", {d}},
                                        {"name", {own.name}},
                                        {"stored", numbers_by_name(own.found.stored)},
                                        {"exact", numbers_by_name(own.found.exact)},
                                        {"outside", write(own.found.outside)},
                                        {"no_spread_cells", write(own.found.no_spread_cells)},
                                        {"largest_normalized", write(own.found.largest_normalized)},
                                        {"problems", write(own.found.problems)}}});
  }
  return {Value::Fields{{"key", {joined(track.keys)}},
                        {"fits", {track.fits()}},
                        {"mode", write(track.mode)},
                        {"per_timestamp", {track.per_timestamp}},
                        {"problems", write(track.problems)},
                        {"dimensions", {std::move(dimensions)}}}};
}

TextLines Check::lines_of(Role role, const Track& track) const {
  TextLines lines{
      message(joined(track.keys), " (", scaling_words(track.mode, track.per_timestamp), ")")};
  TextLines problems = track.problems;
  if (track.mode == Scaling::kIdentity) {
    lines[0] += ": it is not normalized, so nothing can misfit";
  } else {
    const auto [low, high] = scaling_fields(
        options_.track(role), track.mode == Scaling::kMinMax ? track.mode : Scaling::kQuantile);
    std::vector<TextLines> rows{{"dimension", "mean", "exact", "std", "exact", low, "exact", high,
                                 "exact", "outside", "no spread", "largest", ""}};
    for (const auto& [d, own] : track.dimensions) {
      rows.push_back(row_of_table(own.name, own.found, {"mean", "std", low, high}));
      if (!own.found.problems.empty()) problems.push_back(own.name + ": " + own.found.problems[0]);
    }
    std::ranges::move(table_of(rows), std::back_inserter(lines));
  }
  for (std::size_t i = 0; i < std::min(problems.size(), kMostProblems); ++i)
    lines.push_back("  problem: " + problems[i]);
  if (problems.size() > kMostProblems) {
    lines.push_back(message("  and ", problems.size() - kMostProblems, " more; ",
                            option("json", "to_dict()"), " lists them all"));
  }
  return lines;
}

std::string Check::text(const std::string& name) const {
  TextLines lines;
  const auto add_paragraph = [&](const TextLines& own) {
    lines.insert(lines.end(), own.begin(), own.end());
    lines.emplace_back();
  };
  for (const auto& [role, track] : tracks_) add_paragraph(lines_of(role, track));
  if (tokens_) add_paragraph(token_lines(*tokens_));
  const auto [low, high] = scaling_fields(options_.actions, Scaling::kQuantile);
  add_paragraph(
      {"Each field is the file's, and 'exact' beside it is the data's own.",
       message("outside:    the share of the values that lie outside the file's ", low, " to ",
               high),
       "no spread:  the cells (a dimension at a step) with no spread to divide by",
       "largest:    the largest magnitude of any value, once the file has normalized it"});
  lines.push_back(message(name, fits() ? " fits" : " does not fit", " the data."));
  return text_of_lines(lines);
}

}  // namespace stepform::host
