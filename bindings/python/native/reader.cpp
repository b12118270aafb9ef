#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <system_error>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/pickle_limits.hpp"
#include "stepform/reader.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;

void append(EpisodeReader& reader, nb::handle source) {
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
                        or_none(episodes.index));
}

void spill(EpisodeReader& reader, int descriptor,
           const std::vector<std::array<std::int64_t, 3>>& shards) {
  std::vector<ShardPlan> plans;
  plans.reserve(shards.size());
  for (const auto& [dataset, episode, frames] : shards) plans.push_back({dataset, episode, frames});
  reader.spill(descriptor, plans);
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
  nb::class_<ReadOptions>(module, "ReadOptions")
      .def(
          "__init__",
          [](ReadOptions* self, std::optional<Names> actions, std::optional<Names> state,
             std::optional<std::vector<std::int64_t>> episodes, int device, bool require_finite) {
            new (self) ReadOptions{std::move(actions), std::move(state), std::move(episodes),
                                   Device{device}, require_finite};
          },
          "actions"_a.none(), "state"_a.none(), "episodes"_a.none(), "device"_a,
          "require_finite"_a);
  nb::class_<Columns>(module, "Columns")
      .def_ro("actions", &Columns::actions)
      .def_ro("state", &Columns::state)
      .def_ro("keys", &Columns::keys);
  module.def("select_columns", &select_columns);
  module.def("lerobot_files", &lerobot_files);
  module.attr("ACTION_COLUMNS") = Names(kActionColumns.begin(), kActionColumns.end());
  module.attr("STATE_COLUMNS") = Names(kStateColumns.begin(), kStateColumns.end());
  nb::enum_<Doubt::Cause>(module, "DoubtCause")
      .value("missing_frames", Doubt::Cause::kMissingFrames)
      .value("restarted_numbering", Doubt::Cause::kRestartedNumbering)
      .value("wrapped_episode", Doubt::Cause::kWrappedEpisode)
      .value("unusable_index", Doubt::Cause::kUnusableIndex);
  nb::class_<Doubt>(module, "Doubt").def_ro("cause", &Doubt::cause).def_ro("where", &Doubt::where);
  module.def("check_pickle", [](nb::handle bytes) {
    const Operand pickle = input(bytes, "the pickle");
    const nb::gil_scoped_release released;
    check_pickle(
        {static_cast<const char*>(pickle.view.data), static_cast<std::size_t>(pickle.view.size())});
  });
  nb::class_<EpisodeReader>(module, "EpisodeReader")
      .def(
          "__init__",
          [](EpisodeReader* self, ReadOptions options, nb::handle allocate) {
            options.allocator = allocator_of(allocate);
            new (self) EpisodeReader(std::move(options));
          },
          "options"_a, "allocate"_a.none() = nb::none())
      .def("reserve", &EpisodeReader::reserve)
      .def("begin_source", &EpisodeReader::begin_source)
      .def_prop_ro("frames", &EpisodeReader::frames)
      .def_prop_ro("values_per_frame", &EpisodeReader::values_per_frame)
      .def("doubts", &EpisodeReader::doubts, nb::rv_policy::copy)
      .def("skip", &EpisodeReader::skip)
      .def("append", &append)
      .def("spill", &spill)
      .def("finish", &finish, "shard"_a.none() = nb::none());
}

}  // namespace stepform::python
