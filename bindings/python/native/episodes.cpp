#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_tensors.hpp"
#include "stepform/chunker.hpp"
#include "stepform/reader.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using Names = std::vector<std::string>;

/// A chunker, with the arrays that it reads.
struct BoundChunker {
  BoundEpisodes episodes;
  Chunker chunker;

  BoundChunker(nb::handle episodes_object, const ChunkWindow& window, const Delta& delta,
               std::optional<Normalizer> actions, std::optional<Normalizer> state,
               std::optional<std::int64_t> pad_to, DType dtype)
      : episodes(episodes_object),
        chunker(episodes.view(),
                {window, delta, std::move(actions), std::move(state), pad_to, dtype},
                episodes.context()) {}

  /// A new batch, for frames that are a dense int64 array on the episodes' device. For any others
  /// it gives None, and the caller converts them.
  nb::object cut(nb::handle frames_object, bool wants_tensors) const {
    if (!numpy::is_array(frames_object) && !torch::is_tensor(frames_object)) return nb::none();
    const Operand frames = input(frames_object, "frames");
    const Operand& like = episodes.actions().kind == Kind::kNumpy ? frames : episodes.actions();
    if (frames.view.dtype != DType::kInt64 || frames.view.rank() != 1 || !frames.view.is_dense() ||
        frames.view.device != episodes.actions().view.device ||
        (wants_tensors && like.kind != Kind::kTorch)) {
      return nb::none();
    }
    const std::int64_t size = frames.view.shape[0];
    const std::int64_t horizon = chunker.options().window.horizon;
    const DType dtype = chunker.options().dtype;
    nb::dict batch;
    const auto add = [&](const char* key, DType type, const Dims& shape) {
      Operand part = empty_like(like, type, shape);
      batch[key] = part.object;
      return part;
    };
    const Operand actions = add("actions", dtype, {size, horizon, chunker.action_width()});
    Chunks out{actions.view, std::nullopt, {}};
    if (chunker.state_width() > 0)
      out.state = add("state", dtype, {size, chunker.state_width()}).view;
    out.is_pad = add("actions_is_pad", DType::kBool, {size, horizon}).view;
    const Context context = context_of(actions);
    run_released(actions, [&] { chunker(frames.view, out, context); });
    return batch;
  }

  void run(nb::handle frames_object, nb::handle actions_out, nb::handle state_out,
           nb::handle is_pad_out) const {
    const Operand frames = input(frames_object, "frames");
    const Operand result = output(actions_out, "out['actions']");
    Chunks out{result.view, std::nullopt, output(is_pad_out, "out['actions_is_pad']").view};
    if (!state_out.is_none()) out.state = output(state_out, "out['state']").view;
    const Context context = context_of(result);
    run_released(result, [&] { chunker(frames.view, out, context); });
  }
};

void append(EpisodeReader& reader, nb::handle source) {
  const nb::object capsule = source.attr("__arrow_c_stream__")();
  void* stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
  if (stream == nullptr) throw nb::python_error();
  const nb::gil_scoped_release released;
  reader.append(static_cast<ArrowArrayStream*>(stream));
}

nb::tuple finish(EpisodeReader& reader) {
  Episodes episodes;
  {
    const nb::gil_scoped_release released;
    episodes = reader.finish();
  }
  const auto or_none = [](const std::optional<Array>& array) {
    return array ? to_python(*array) : nb::none();
  };
  return nb::make_tuple(to_python(episodes.actions), or_none(episodes.state),
                        to_python(episodes.offsets), to_python(episodes.episode_index),
                        or_none(episodes.index));
}

void bind_reader(nb::module_& module) {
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
  nb::class_<EpisodeReader>(module, "EpisodeReader")
      .def(nb::init<ReadOptions>())
      .def("reserve", &EpisodeReader::reserve)
      .def("begin_source", &EpisodeReader::begin_source)
      .def_prop_ro("frames", &EpisodeReader::frames)
      .def_prop_ro("values_per_frame", &EpisodeReader::values_per_frame)
      .def("skip", &EpisodeReader::skip)
      .def("append", &append)
      .def("finish", &finish);
}

}  // namespace

void bind_episodes(nb::module_& module) {
  bind_reader(module);
  module.attr("MAX_WIDTH") = kMaxWidth;
  module.def("check_frames", [](nb::handle frames, std::int64_t count) {
    check_frames(input(frames, "frames").view, count);
  });
  nb::class_<ChunkWindow>(module, "ChunkWindow")
      .def(nb::init<std::int64_t, std::int64_t, std::int64_t>());
  nb::class_<BoundChunker>(module, "Chunker")
      .def(nb::init<nb::handle, const ChunkWindow&, const Delta&, std::optional<Normalizer>,
                    std::optional<Normalizer>, std::optional<std::int64_t>, DType>(),
           "episodes"_a, "window"_a, "delta"_a, "action_normalizer"_a.none(),
           "state_normalizer"_a.none(), "pad_to"_a.none(), "dtype"_a)
      .def_prop_ro("action_width",
                   [](const BoundChunker& bound) { return bound.chunker.action_width(); })
      .def_prop_ro("state_width",
                   [](const BoundChunker& bound) { return bound.chunker.state_width(); })
      .def("cut", &BoundChunker::cut, "frames"_a.none(), "wants_tensors"_a)
      .def("run", &BoundChunker::run, "frames"_a, "actions"_a, "state"_a.none(), "is_pad"_a)
      .def(
          "check", [](const BoundChunker& bound) { bound.chunker.check(); },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace stepform::python
