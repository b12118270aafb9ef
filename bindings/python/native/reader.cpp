#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <span>
#include <system_error>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/pickle_limits.hpp"
#include "bindings/python/native/survey.hpp"
#include "host/message.hpp"
#include "host/reader/episode_hints.hpp"
#include "host/reader/prepared_values.hpp"
#include "stepform/reader.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;
using Integers = std::vector<std::int64_t>;

nb::object to_numpy(const std::int64_t* values, const Dims& shape) {
  return to_python(copy_to({values, shape}, Device::cpu()));
}

nb::object to_numpy(const Integers& values) {
  return to_numpy(values.data(), {std::ssize(values)});
}

/// The elements of a dense NumPy array.
template <class T>
std::vector<T> elements(const Operand& array, DType dtype) {
  if (array.kind != Kind::kNumpy || array.view.dtype != dtype || !array.view.is_dense()) {
    host::fail<DTypeError>("expected a dense NumPy array of ", dtype);
  }
  const auto* first = static_cast<const T*>(array.view.data);
  return {first, first + array.view.size()};
}

template <class Reader>
void append(Reader& reader, nb::handle source) {
  const nb::object capsule = source.attr("__arrow_c_stream__")();
  void* stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
  if (stream == nullptr) throw nb::python_error();
  const nb::gil_scoped_release released;
  reader.append(static_cast<ArrowArrayStream*>(stream));
}

/// A reader or a counter, with how far it is in a file, of which it takes at most `rows`.
template <class Taker>
struct Fed : Taker {
  using Taker::Taker;

  void begin(std::string file, std::optional<std::int64_t> most) {
    name = std::move(file);
    rows = most;
    row = record = 0;
  }

  std::string name;
  std::optional<std::int64_t> rows;
  std::int64_t row = 0;
  std::int64_t record = 0;
};

using FedReader = Fed<EpisodeReader>;
using FedCounter = Fed<EpisodeCounter>;

/// A part is a table, a number of rows to pass over, the counts of dropped rows, or `NEXT_EPISODE`.
template <class Taker>
void take(Fed<Taker>& fed, nb::handle part) {
  constexpr bool kReads = std::is_same_v<Taker, EpisodeReader>;
  const auto within_limit = [&](std::int64_t count) {
    return fed.rows ? std::min(count, *fed.rows - fed.row) : count;
  };
  if (nb::hasattr(part, "num_rows")) {
    const auto all = nb::cast<std::int64_t>(part.attr("num_rows"));
    const std::int64_t count = within_limit(all);
    append(fed, count == all ? nb::borrow(part) : part.attr("slice")(0, count));
    fed.row += count;
  } else if (nb::isinstance<nb::int_>(part)) {
    const std::int64_t count = within_limit(nb::cast<std::int64_t>(part));
    if constexpr (kReads) fed.skip(count);
    fed.row += count;
  } else if (nb::hasattr(part, "dtype")) {
    if constexpr (kReads) fed.drop(elements<std::int64_t>(input(part, "counts"), DType::kInt64));
  } else {
    fed.begin_record(host::message(fed.name, ", record ", ++fed.record));
  }
}

nb::tuple finish(FedReader& reader, std::optional<std::int64_t> shard) {
  Episodes episodes;
  {
    const nb::gil_scoped_release released;
    episodes = shard ? reader.finish_shard(*shard) : reader.finish();
  }
  const auto or_none = [](const std::optional<Array>& array) {
    return array ? to_python(*array) : nb::none();
  };
  return nb::make_tuple(to_python(episodes.actions), or_none(episodes.state),
                        to_python(episodes.offsets), to_python(episodes.episode_index),
                        or_none(episodes.index), to_numpy(reader.datasets()));
}

nb::dict finish_counting(FedCounter& counter) {
  FileContents contents;
  {
    const nb::gil_scoped_release released;
    contents = counter.finish();
  }
  nb::list faults;
  for (const auto& [episode, problem, is_not_finite] : contents.faults) {
    faults.append(nb::make_tuple(episode, problem, is_not_finite));
  }
  const auto* runs = reinterpret_cast<const std::int64_t*>(contents.runs.data());
  nb::dict plain;
  plain["runs"] = to_numpy(runs, {2 * std::ssize(contents.runs)});
  plain["is_numbered"] = contents.is_numbered;
  plain["numbers"] = contents.numbers;
  plain["widths"] = contents.widths;
  plain["faults"] = faults;
  return plain;
}

void spill(FedReader& reader, int descriptor,
           const std::vector<std::array<std::int64_t, 3>>& shards) {
  std::vector<ShardPlan> plans;
  plans.reserve(shards.size());
  for (const auto& [dataset, episode, frames] : shards) plans.push_back({dataset, episode, frames});
  reader.spill(descriptor, plans);
}

Integers episode_numbers_of(nb::handle episodes, const BoundEpisodes& bound) {
  Integers numbers =
      elements<std::int64_t>(input(episodes.attr("episode_index"), "episode_index"), DType::kInt64);
  if (std::ssize(numbers) + 1 != bound.view().offsets.size())
    host::fail("an episode has no number");
  return numbers;
}

std::string find_not_finite_op(nb::handle episodes, std::int64_t hold_window) {
  const BoundEpisodes bound(episodes);
  const Integers numbers = episode_numbers_of(episodes, bound);
  const nb::gil_scoped_release released;
  return host::find_not_finite(bound.view(), numbers.data(), hold_window);
}

void check_read_values_op(nb::handle episodes, const RecipeOptions& options, bool is_prepared) {
  const BoundEpisodes bound(episodes);
  const Integers numbers = episode_numbers_of(episodes, bound);
  const nb::gil_scoped_release released;
  host::check_read_values(bound.view(), numbers.data(), options, is_prepared);
}

void raise_as_os_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  }
}

}  // namespace

void bind_reader(nb::module_& module) {
  bind_survey(module);
  nb::register_exception_translator(raise_as_os_error);
  nb::class_<Columns>(module, "Columns")
      .def_ro("actions", &Columns::actions)
      .def_ro("state", &Columns::state)
      .def_ro("episodes", &Columns::episodes)
      .def_ro("keys", &Columns::keys);
  module.def(
      "select_columns",
      [](const Names& available, std::optional<Names> actions, const Names& state,
         const std::string& source) {
        return select_columns(available, {.actions = std::move(actions), .state = state}, source);
      },
      "available"_a, "actions"_a.none(), "state"_a, "source"_a);
  module.def("lerobot_files", &lerobot_files);
  module.attr("ACTION_COLUMNS") = Names(kActionColumns.begin(), kActionColumns.end());
  module.attr("STATE_COLUMNS") = Names(kStateColumns.begin(), kStateColumns.end());
  module.attr("BEGIN_COLUMNS") = Names(kBeginColumns.begin(), kBeginColumns.end());
  module.attr("END_COLUMNS") = Names(kEndColumns.begin(), kEndColumns.end());
  module.def("counts_frames",
             [](const std::string& name) { return host::hint_of(name) == host::Hint::kStep; });
  module.attr("SAME_RATE") = kSameRate;
  module.attr("LARGE_VALUE") = kLargeValue;
  module.def("find_not_finite", &find_not_finite_op);
  module.def("check_read_values", &check_read_values_op);
  module.def("check_prepared", [](nb::handle stored, nb::handle prepared, std::int64_t width,
                                  const RecipeOptions& options) {
    host::check_prepared(BoundEpisodes(stored).view(), BoundEpisodes(prepared).view(), width,
                         options);
  });
  module.def("check_pickle", [](nb::handle bytes) {
    const Operand pickle = input(bytes, "the pickle");
    const nb::gil_scoped_release released;
    check_pickle(
        {static_cast<const char*>(pickle.view.data), static_cast<std::size_t>(pickle.view.size())});
  });
  nb::class_<FedCounter>(module, "EpisodeCounter")
      .def(
          "__init__",
          [](FedCounter* self, const std::string& name, Names actions, Names state,
             bool is_one_episode, bool keeps_order, std::optional<std::int64_t> rows) {
            new (self) FedCounter(
                name, {std::move(actions), std::move(state), is_one_episode, keeps_order});
            self->begin(name, rows);
          },
          "name"_a, "actions"_a, "state"_a, "is_one_episode"_a, "keeps_order"_a, "rows"_a.none())
      .def("take", &take<EpisodeCounter>)
      .def("finish", &finish_counting);
  nb::class_<FedReader>(module, "EpisodeReader")
      .def(
          "__init__",
          [](FedReader* self, const Names& actions, const Names& state,
             std::optional<Integers> episodes, int device, bool require_finite, nb::handle allocate,
             Names accept, bool keep_rounding, const RecipeOptions* resampled,
             std::optional<double> source_fps) {
            auto resampling = resampled == nullptr ? std::nullopt : resampling_of(*resampled);
            if (resampling) resampling->window = {};  // Steps are summed after `prepare`.
            new (self) FedReader({actions, state, std::move(episodes), Device{device},
                                  require_finite, allocator_of(allocate), std::move(accept),
                                  keep_rounding, std::move(resampling), source_fps});
          },
          "actions"_a, "state"_a, "episodes"_a.none() = nb::none(), "device"_a = -1,
          "require_finite"_a = false, "allocate"_a.none() = nb::none(), "accept"_a = Names{},
          "keep_rounding"_a = false, "resampled"_a.none() = nb::none(),
          "source_fps"_a.none() = nb::none())
      .def("reserve", &EpisodeReader::reserve)
      .def(
          "begin_source",
          [](FedReader& self, std::string name, std::int64_t dataset,
             std::optional<std::int64_t> number, bool is_one_episode, std::string partition,
             Integers left_out, Integers action_order, Integers state_order,
             std::optional<double> fps, std::optional<std::int64_t> rows) {
            self.begin(name, rows);
            self.begin_source(
                std::move(name),
                {dataset, number, is_one_episode, std::move(partition), std::move(left_out),
                 std::move(action_order), std::move(state_order), fps});
          },
          "name"_a, "dataset"_a = 0, "number"_a.none() = nb::none(), "is_one_episode"_a = false,
          "partition"_a = "", "left_out"_a = Integers{}, "action_order"_a = Integers{},
          "state_order"_a = Integers{}, "fps"_a.none() = nb::none(), "rows"_a.none() = nb::none())
      .def("take", &take<EpisodeReader>)
      .def_ro("row", &FedReader::row)
      .def_prop_ro("frames", &EpisodeReader::frames)
      .def_prop_ro("has_index", &EpisodeReader::has_index)
      .def_prop_ro("has_broken_index", &EpisodeReader::has_broken_index)
      .def("append", &append<FedReader>)
      .def(
          "rates",
          [](const FedReader& self, std::optional<double> usual) {
            const FrameRates rates = self.rates(usual);
            return nb::make_tuple(rates.usual, rates.other, rates.place);
          },
          "usual"_a.none() = nb::none())
      .def("spill", &spill)
      .def("finish", &finish, "shard"_a.none() = nb::none());
}

}  // namespace stepform::python
