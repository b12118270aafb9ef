#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/shard_sizes.hpp"
#include "host/reader/budget.hpp"
#include "stepform/error.hpp"
#include "stepform/recipe.hpp"
#include "stepform/stats.hpp"

namespace stepform::python {
namespace {

/// Episodes that are being scanned without the GIL. Ctrl-C and `progress` get their turns.
class Scanned {
 public:
  Scanned(nb::handle episodes, nb::handle progress)
      : episodes_(episodes),
        numbers_(input(nb::getattr(episodes, "episode_index"), "episode_index")) {
    const View& numbers = numbers_.view;
    if (numbers.dtype != DType::kInt64 || !numbers.is_dense() || numbers.device.is_cuda() ||
        numbers.size() + 1 != view.offsets.size()) {
      throw ArgumentError("episode_index must be an int64 array with an element per episode");
    }
    if (const nb::object starts = episodes.attr("_starts_beside_actions")(); !starts.is_none())
      view.starts = starts_.emplace(input(starts, "starts")).view;
    observer.episode_index = static_cast<const std::int64_t*>(numbers.data);
    observer.progress = [progress](std::int64_t frames) {
      const nb::gil_scoped_acquire held;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (progress.is_valid()) progress(frames);
    };
  }

 private:
  BoundEpisodes episodes_;
  Operand numbers_;
  std::optional<Operand> starts_;

 public:
  EpisodesView view = episodes_.view();
  Context context = episodes_.context();
  StatsObserver observer;
};

/// From each source's episodes on the host, and the frames that they stand for.
template <class Engine>
void guess_from_each(Engine& engine,
                     const std::vector<std::pair<nb::object, std::int64_t>>& sources) {
  std::deque<Scanned> scanned;
  std::vector<SourceSample> samples;
  samples.reserve(sources.size());
  for (const auto& [episodes, all_frames] : sources)
    samples.push_back({scanned.emplace_back(episodes, nb::handle()).view, all_frames});
  const nb::gil_scoped_release released;
  engine.guess_from(samples, {}, scanned.empty() ? StatsObserver{} : scanned.front().observer);
}

nb::dict to_dict(const NormStats& stats) {
  nb::dict fields;
  for (const auto& [name, values] : stats) fields[name.c_str()] = to_python(values);
  return fields;
}

template <class Engine>
nb::dict result_of(const Engine& engine) {
  const Statistics statistics = engine.result();
  nb::dict keys;
  keys["actions"] = to_dict(statistics.actions);
  if (statistics.state) keys["state"] = to_dict(*statistics.state);
  return keys;
}

nb::object count_between_op(nb::handle episodes, const StatsOptions& options, nb::handle low_object,
                            nb::handle high_object) {
  const Scanned scanned(episodes, {});
  const Operand low = input(low_object, "low");
  const Operand high = input(high_object, "high");
  Array counts;
  {
    const nb::gil_scoped_release released;
    counts = count_between(scanned.view, options, low.view, high.view, scanned.context,
                           scanned.observer);
  }
  return to_python(counts);
}

/// The fields of a checkpoint's header, and the engine's state.
nb::tuple save_passes(StatsPasses& passes) {
  const StatsPasses::Saved saved = passes.save();
  nb::dict fields;
  fields["pass"] = saved.pass;
  fields["shards"] = saved.shards;
  fields["widths"] = saved.widths;
  fields["workspace"] = saved.workspace;
  fields["gpu"] = saved.gpu;
  return nb::make_tuple(fields, nb::bytes(saved.engine.data(), saved.engine.size()));
}

template <class T>
void read_saved(const nb::dict& fields, const char* name, T& value) {
  if (fields.contains(name)) value = nb::cast<T>(fields[name]);
}

/// From what `save_passes` gives. A new run has only some of its fields.
void make_passes(StatsPasses* self, const RecipeOptions& chunk, std::vector<double> quantiles,
                 const std::vector<std::pair<double, std::string>>& weights, const nb::dict& fields,
                 const nb::bytes& engine) {
  StatsOptions options = chunk.stats_options();
  options.quantiles = std::move(quantiles);
  for (const auto& [weight, name] : weights) options.mixture.push_back({weight, name});
  StatsPasses::Saved saved{.workspace = host::kLeastWorkspace,
                           .engine = {engine.c_str(), engine.size()}};
  read_saved(fields, "pass", saved.pass);
  read_saved(fields, "shards", saved.shards);
  read_saved(fields, "widths", saved.widths);
  read_saved(fields, "workspace", saved.workspace);
  read_saved(fields, "gpu", saved.gpu);
  new (self) StatsPasses(std::move(options), saved);
}

void bind_passes(nb::module_& module) {
  nb::class_<StatsPasses>(module, "StatsPasses")
      .def("__init__", &make_passes)
      .def("samples_itself",
           [](StatsPasses& passes, const SizePairs& shards) {
             return passes.samples_itself(shard_sizes(shards));
           })
      .def("guess_from", &guess_from_each<StatsPasses>)
      .def("tasks", [](const StatsPasses& passes, const SizePairs& shards,
                       std::int64_t workers) { return passes.tasks(shard_sizes(shards), workers); })
      .def("scan",
           [](StatsPasses& passes, std::int64_t shard, std::size_t source, nb::handle episodes,
              nb::handle progress) {
             const Scanned scanned(episodes, progress);
             const nb::gil_scoped_release released;
             passes.scan(shard, source, scanned.view, scanned.context, scanned.observer);
           })
      .def("fork", &StatsPasses::fork)
      .def(
          "merge", [](StatsPasses& passes, StatsPasses& fork) { passes.merge(std::move(fork)); },
          nb::call_guard<nb::gil_scoped_release>())
      .def(
          "end_pass", [](StatsPasses& passes) { passes.end_pass(); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("save", &save_passes)
      .def_prop_ro("number", &StatsPasses::pass)
      .def_prop_ro("finished", &StatsPasses::finished)
      .def_prop_ro("gpu", &StatsPasses::is_for_gpu)
      .def_prop_ro("done", &StatsPasses::done)
      .def("result", &result_of<StatsPasses>);
}

}  // namespace

void bind_stats(nb::module_& module) {
  nb::class_<StatsOptions>(module, "StatsOptions")
      .def("__init__",
           [](StatsOptions* self, const RecipeOptions& recipe, std::vector<double> quantiles,
              std::int64_t workspace) {
             new (self) StatsOptions(recipe.stats_options());
             self->quantiles = std::move(quantiles);
             self->workspace = workspace;
           })
      .def("mix", [](StatsOptions& options, double weight, std::string name) {
        options.mixture.push_back({weight, std::move(name)});
      });
  nb::class_<StatsEngine>(module, "StatsEngine")
      .def("__init__",
           [](StatsEngine* self, std::int64_t width, std::int64_t state_width,
              const StatsOptions& options,
              int device) { new (self) StatsEngine(width, state_width, options, Device{device}); })
      .def("guess",
           [](StatsEngine& engine, nb::handle episodes) {
             const Scanned scanned(episodes, {});
             const nb::gil_scoped_release released;
             engine.guess(scanned.view, scanned.context, scanned.observer);
           })
      .def("guess_from", &guess_from_each<StatsEngine>)
      .def(
          "add",
          [](StatsEngine& engine, nb::handle episodes, nb::handle progress, std::size_t source) {
            const Scanned scanned(episodes, progress);
            const nb::gil_scoped_release released;
            engine.add_to(source, scanned.view, scanned.context, scanned.observer);
          },
          nb::arg(), nb::arg(), nb::arg() = 0)
      .def(
          "end_pass", [](StatsEngine& engine) { engine.end_pass(); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("fork", &StatsEngine::fork)
      .def("merge", &StatsEngine::merge, nb::call_guard<nb::gil_scoped_release>())
      .def("save",
           [](StatsEngine& engine) {
             const std::string state = engine.save();
             return nb::bytes(state.data(), state.size());
           })
      .def("load", [](StatsEngine& engine,
                      const nb::bytes& state) { engine.load({state.c_str(), state.size()}); })
      .def_prop_ro("done", &StatsEngine::done)
      .def("result", &result_of<StatsEngine>);
  bind_passes(module);
  module.def("count_between", &count_between_op);
}

}  // namespace stepform::python
