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
#include "host/message.hpp"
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

nb::tuple finish(EpisodeReader& reader, std::optional<std::int64_t> shard) {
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

nb::tuple finish_counting(EpisodeCounter& counter) {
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
  return nb::make_tuple(to_numpy(runs, {std::ssize(contents.runs), 2}), contents.is_numbered,
                        contents.numbers, contents.widths, faults);
}

void spill(EpisodeReader& reader, int descriptor,
           const std::vector<std::array<std::int64_t, 3>>& shards) {
  std::vector<ShardPlan> plans;
  plans.reserve(shards.size());
  for (const auto& [dataset, episode, frames] : shards) plans.push_back({dataset, episode, frames});
  reader.spill(descriptor, plans);
}

nb::tuple resample_op(nb::handle episodes, nb::handle times, const RecipeOptions& options) {
  const Resampled made = resample(BoundEpisodes(episodes).view(), input(times, "times").view,
                                  resampling_of(options).value_or(Resampling{}));
  return nb::make_tuple(to_python(made.actions), made.state ? to_python(*made.state) : nb::none(),
                        to_python(made.offsets), to_python(made.rows));
}

/// The interpolated columns that hold an angle, or a pose's rotation.
Integers turned_columns(const Interpolation& track) {
  constexpr std::int64_t kPosition = 3;
  Integers columns;
  for (std::int64_t d = 0; d < std::ssize(track.dimensions); ++d) {
    const auto has_it = [&](const Pose& pose) {
      return d - kPosition >= pose.at && d - kPosition - pose.at < rotation_width(pose.rotation);
    };
    const bool turns = std::ranges::any_of(track.poses, has_it) ||
                       std::ranges::count(track.angles, d, &Angle::at) > 0;
    if (track.dimensions[d] && turns) columns.push_back(d);
  }
  return columns;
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
  module.attr("SAME_RATE") = kSameRate;
  module.attr("LARGE_VALUE") = kLargeValue;
  module.def("is_key_column", [](const std::string& name) {
    return !select_columns({name}, {.actions = Names{name}}, name).keys.empty();
  });
  module.def("check_precision", [](nb::handle rows, std::int64_t width, const std::string& place,
                                   const Names& accept) {
    check_precision(elements<double>(input(rows, "rows"), DType::kFloat64), width, place, accept);
  });
  module.def("resample", &resample_op);
  module.def("turned_columns", [](const RecipeOptions& options) {
    const Resampling asked = resampling_of(options).value_or(Resampling{});
    return nb::make_tuple(turned_columns(asked.actions), turned_columns(asked.state));
  });
  module.def("sum_steps", [](nb::handle episodes, const RecipeOptions& options) {
    return to_python(sum_steps(BoundEpisodes(episodes).view(), options.summed, options.window));
  });
  module.def("check_pickle", [](nb::handle bytes) {
    const Operand pickle = input(bytes, "the pickle");
    const nb::gil_scoped_release released;
    check_pickle(
        {static_cast<const char*>(pickle.view.data), static_cast<std::size_t>(pickle.view.size())});
  });
  nb::class_<EpisodeCounter>(module, "EpisodeCounter")
      .def("__init__",
           [](EpisodeCounter* self, std::string name, Names actions, Names state,
              bool is_one_episode, bool keeps_order) {
             new (self) EpisodeCounter(std::move(name), {std::move(actions), std::move(state),
                                                         is_one_episode, keeps_order});
           })
      .def("begin_record", &EpisodeCounter::begin_record)
      .def("append", &append<EpisodeCounter>)
      .def("finish", &finish_counting);
  nb::class_<EpisodeReader>(module, "EpisodeReader")
      .def(
          "__init__",
          [](EpisodeReader* self, const Names& actions, const Names& state,
             std::optional<Integers> episodes, int device, bool require_finite, nb::handle allocate,
             Names accept, bool keep_rounding, const RecipeOptions* resampled,
             std::optional<double> source_fps) {
            auto resampling = resampled == nullptr ? std::nullopt : resampling_of(*resampled);
            if (resampling) resampling->window = {};  // Steps are summed after `prepare`.
            new (self) EpisodeReader({actions, state, std::move(episodes), Device{device},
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
          [](EpisodeReader& self, std::string name, std::int64_t dataset,
             std::optional<std::int64_t> number, bool is_one_episode, std::string partition,
             Integers left_out, Integers action_order, Integers state_order,
             std::optional<double> fps) {
            self.begin_source(
                std::move(name),
                {dataset, number, is_one_episode, std::move(partition), std::move(left_out),
                 std::move(action_order), std::move(state_order), fps});
          },
          "name"_a, "dataset"_a = 0, "number"_a.none() = nb::none(), "is_one_episode"_a = false,
          "partition"_a = "", "left_out"_a = Integers{}, "action_order"_a = Integers{},
          "state_order"_a = Integers{}, "fps"_a.none() = nb::none())
      .def("begin_record", &EpisodeReader::begin_record)
      .def_prop_ro("frames", &EpisodeReader::frames)
      .def_prop_ro("has_index", &EpisodeReader::has_index)
      .def_prop_ro("has_broken_index", &EpisodeReader::has_broken_index)
      .def("skip", &EpisodeReader::skip)
      .def("drop",
           [](EpisodeReader& self, nb::handle counts) {
             self.drop(elements<std::int64_t>(input(counts, "counts"), DType::kInt64));
           })
      .def("append", &append<EpisodeReader>)
      .def(
          "rates",
          [](const EpisodeReader& self, std::optional<double> usual) {
            const FrameRates rates = self.rates(usual);
            return nb::make_tuple(rates.usual, rates.other, rates.place);
          },
          "usual"_a.none() = nb::none())
      .def("spill", &spill)
      .def("finish", &finish, "shard"_a.none() = nb::none());
}

}  // namespace stepform::python
