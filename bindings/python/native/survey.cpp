// The choice of columns, and the survey. A file is a `_dataset.sources.File`, and
// its contents are the plain values that an `EpisodeCounter` gives, as a resume folder stores them.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/survey.hpp"
#include "host/message.hpp"
#include "host/reader/column_choice.hpp"
#include "host/reader/survey.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using Places = std::vector<std::int64_t>;
using Reasons = std::map<host::EpisodeKey, std::string>;

template <class T>
T member_or(nb::handle contents, const char* name, const T& usual) {
  return nb::borrow<nb::dict>(contents).contains(name) ? nb::cast<T>(contents[name]) : usual;
}

FileContents contents_of(nb::handle plain) {
  FileContents contents;
  contents.is_numbered = member_or(plain, "is_numbered", false);
  contents.numbers = member_or<std::int64_t>(plain, "numbers", 1);
  contents.widths = member_or(plain, "widths", Places{});
  if (const auto given = member_or<nb::object>(plain, "runs", nb::tuple()); nb::len(given) > 0) {
    const Operand runs = input(given, "runs");
    if (runs.view.dtype != DType::kInt64 || !runs.view.is_dense()) host::fail("runs must be int64");
    const auto* values = static_cast<const std::int64_t*>(runs.view.data);
    for (std::int64_t i = 0; i + 1 < runs.view.size(); i += 2) {
      contents.runs.push_back({values[i], values[i + 1]});
    }
  }
  for (const nb::handle fault : member_or<nb::object>(plain, "faults", nb::tuple())) {
    contents.faults.push_back({nb::cast<std::int64_t>(fault[0]), nb::cast<std::string>(fault[1]),
                               nb::cast<bool>(fault[2])});
  }
  return contents;
}

nb::object array_of(const Places& values) {
  return to_python(copy_to({values.data(), {std::ssize(values)}}, Device::cpu()));
}

struct BoundSurvey {
  /// It takes no more of `all_contents` than `max_frames` needs.
  BoundSurvey(const nb::sequence& all_files, nb::object all_contents,
              std::optional<Places> episodes, std::optional<std::int64_t> max_frames,
              const Reasons& bad)
      : left_out(bad), native({}) {
    std::vector<Places> widths;
    if (!max_frames) {
      all_contents = nb::list(all_contents);
      for (const nb::handle own : all_contents)
        widths.push_back(member_or(own, "widths", Places{}));
    }
    native = host::Survey({std::move(episodes), max_frames, bad, host::usual_widths(widths)});
    for (const nb::handle own : all_contents) {
      add(all_files[contents.size()], own);
      if (native.is_full()) break;
    }
    native.finish();
  }

  void add(nb::handle given, nb::handle own) {
    contents.append(own);
    const nb::object file = given.attr("placed")(member_or(own, "has_own_numbering", false));
    const auto extent =
        native.add({nb::cast<std::string>(file.attr("unit").attr("name")),
                    nb::cast<std::int64_t>(file.attr("dataset")),
                    nb::cast<std::optional<std::int64_t>>(file.attr("number")), contents_of(own),
                    member_or<std::optional<std::string>>(own, "error", {})});
    if (!extent) return;
    files.append(file.attr("_replace")("first_episode"_a = extent->first_episode,
                                       "rows"_a = extent->rows,
                                       "left_out"_a = nb::tuple(nb::cast(extent->left_out))));
    const auto own_malformed = member_or<std::int64_t>(own, "malformed", 0);
    const auto own_declined = member_or<std::int64_t>(own, "declined", 0);
    malformed += own_malformed;
    declined += own_declined;
    const nb::object corpus = file.attr("corpus").attr("id");
    records[corpus] = nb::cast<std::int64_t>(records.get(corpus, nb::int_(0))) + extent->rows +
                      own_malformed + own_declined;
  }

  nb::dict skipped() const {
    nb::dict reasons;
    for (const auto& [name, reason] : native.skipped()) reasons[nb::cast(name)] = reason;
    return reasons;
  }

  nb::list files_at(const Places& places) const {
    nb::list some;
    for (const std::int64_t place : places) some.append(files[place]);
    return some;
  }

  std::vector<host::EpisodeSet> sets(std::int64_t most_frames, std::optional<Places> places) const {
    if (!places) {
      places.emplace(native.episodes().size());
      std::iota(places->begin(), places->end(), 0);
    }
    return native.divide(most_frames, *places);
  }

  nb::list with_files(const std::vector<host::EpisodeSet>& some) const {
    nb::list found;
    for (const host::EpisodeSet& set : some)
      found.append(nb::make_tuple(files_at(set.files), array_of(set.numbers), set.frames));
    return found;
  }

  nb::list divide(std::int64_t most_frames, std::optional<Places> places) const {
    return with_files(sets(most_frames, std::move(places)));
  }

  nb::tuple judge(bool reaches_chunks, const RecipeOptions& options) const {
    const bool has_poses = !options.delta.poses.empty() || !options.state_relative.poses.empty();
    const host::Survey::Judged judged = native.judge(reaches_chunks, has_poses);
    return nb::make_tuple(judged.bad, with_files(judged.suspects));
  }

  nb::object numbers() const {
    Places values;
    for (const host::Survey::Episode& episode : native.episodes())
      values.push_back(episode.key.second);
    return array_of(values);
  }

  std::int64_t longest() const {
    std::int64_t most = 0;
    for (const host::Survey::Episode& episode : native.episodes())
      most = std::max(most, episode.frames);
    return most;
  }

  nb::list files;
  nb::list contents;
  nb::dict records;
  Reasons left_out;
  std::int64_t malformed = 0;
  std::int64_t declined = 0;
  host::Survey native;
};

/// A reader marks the names that are not plain columns, with subclasses of `str`.
std::vector<host::AvailableColumn> available_in(nb::handle names) {
  using Kind = host::AvailableColumn::Kind;
  static const std::map<std::string, Kind> ranks{{"action", Kind::kLayoutsAction},
                                                 {"state", Kind::kLayoutsState},
                                                 {"numeric field", Kind::kNumericField},
                                                 {"field", Kind::kOtherField}};
  std::vector<host::AvailableColumn> columns;
  for (const nb::handle name : names) {
    const bool is_ranked = nb::hasattr(name, "rank");
    const Kind kind =
        is_ranked ? ranks.at(nb::cast<std::string>(name.attr("rank"))) : Kind::kColumn;
    columns.push_back({nb::cast<std::string>(name), kind});
  }
  return columns;
}

/// A choice and its result are `_dataset.columns`'s `ColumnChoice` and `Columns`.
void bind_column_choice(nb::module_& module) {
  using Words = std::vector<std::string>;
  module.def("choose_columns", [](nb::handle choice, nb::handle names, const std::string& file) {
    host::WantedColumns wanted{nb::cast<std::optional<Words>>(choice.attr("asked").attr("actions")),
                               nb::cast<std::optional<Words>>(choice.attr("asked").attr("state")),
                               {},
                               nb::cast<bool>(choice.attr("needs_state"))};
    for (const nb::handle group : choice.attr("groups")) {
      wanted.groups.push_back({nb::cast<std::string>(group.attr("role")) == "state",
                               nb::cast<std::string>(group.attr("name")),
                               nb::cast<std::string>(group.attr("column"))});
    }
    const host::ChosenColumns chosen = host::choose_columns(available_in(names), wanted, file);
    return nb::make_tuple(nb::tuple(nb::cast(chosen.actions)), nb::tuple(nb::cast(chosen.state)),
                          chosen.stand_in);
  });
  module.def("match_columns", [](nb::handle columns, nb::handle names, const std::string& file) {
    const auto defaults = nb::cast<Words>(columns.attr("defaults"));
    const host::ChosenColumns chosen{nb::cast<Words>(columns.attr("actions")),
                                     nb::cast<Words>(columns.attr("state")),
                                     std::ranges::count(defaults, "actions") > 0,
                                     std::ranges::count(defaults, "state") > 0,
                                     nb::cast<std::string>(columns.attr("chosen_in")),
                                     nb::cast<std::string>(columns.attr("stand_in"))};
    return host::match_columns(available_in(names), chosen, file);
  });
}

}  // namespace

void bind_survey(nb::module_& module) {
  bind_column_choice(module);
  nb::class_<BoundSurvey>(module, "Survey")
      .def(nb::init<nb::sequence, nb::object, std::optional<Places>, std::optional<std::int64_t>,
                    Reasons>(),
           "files"_a, "contents"_a, "episodes"_a.none(), "max_frames"_a.none(), "left_out"_a)
      .def_ro("files", &BoundSurvey::files)
      .def_ro("contents", &BoundSurvey::contents)
      .def_ro("records", &BoundSurvey::records)
      .def_ro("left_out", &BoundSurvey::left_out)
      .def_ro("malformed", &BoundSurvey::malformed)
      .def_ro("declined", &BoundSurvey::declined)
      .def_prop_ro("skipped", &BoundSurvey::skipped)
      .def_prop_ro("problems", [](const BoundSurvey& self) { return self.native.problems(); })
      .def_prop_ro("frames", [](const BoundSurvey& self) { return self.native.frames(); })
      .def_prop_ro("longest", &BoundSurvey::longest)
      .def_prop_ro("numbers", &BoundSurvey::numbers)
      .def_prop_ro(
          "holding_files",
          [](const BoundSurvey& self) { return self.files_at(self.native.holding_files()); })
      .def(
          "check_found",
          [](const BoundSurvey& self, bool may_be_empty) {
            return self.native.check_found(may_be_empty);
          },
          "may_be_empty"_a)
      .def("judge", &BoundSurvey::judge)
      .def("divide", &BoundSurvey::divide, "most_frames"_a, "places"_a.none() = nb::none())
      .def("stretches", [](const BoundSurvey& self, std::int64_t frames,
                           std::int64_t worth) { return self.native.stretches(frames, worth); })
      .def("repeated_rows",
           [](const BoundSurvey& self, std::int64_t most_frames, nb::handle groups_of) {
             return self.native.repeated_rows(self.sets(most_frames, {}), [&](std::int64_t file) {
               return nb::cast<std::vector<host::RowGroup>>(groups_of(self.files[file]));
             });
           });
}

}  // namespace stepform::python
