#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "host/reader/held_episodes.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

/// As `Options.summing` has it.
using SummedRows = std::optional<std::tuple<std::set<std::int64_t>, std::int64_t, std::int64_t>>;

void check_summed_once_op(const SummedRows& earlier, bool were_resampled,
                          const RecipeOptions& options, bool is_thinned) {
  const auto [summed, rows, hold] = earlier.value_or(SummedRows::value_type{{}, 1, 1});
  host::check_summed_once({{summed.begin(), summed.end()}, rows, were_resampled}, options,
                          is_thinned);
}

std::optional<std::int64_t> length_of(nb::handle array) {
  if (array.is_none()) return std::nullopt;
  return any_input(array).view.shape[0];
}

void check_lengths_op(nb::handle offsets, std::int64_t frames, nb::handle state, nb::handle index,
                      nb::handle episode_index, nb::handle dataset_index) {
  host::check_lengths(input(offsets, "offsets").view,
                      {frames, length_of(state), length_of(index), length_of(episode_index),
                       length_of(dataset_index)});
}

void check_precision_op(nb::handle values, nb::handle offsets, nb::handle numbers,
                        const std::string& role, const std::vector<std::string>& accept) {
  host::check_precision_by_episode(input(values, "values").view, input(offsets, "offsets").view,
                                   input(numbers, "episode_index").view, role, accept);
}

nb::tuple resample_op(nb::handle episodes, double rate, const RecipeOptions& options) {
  const Resampled made = host::resample_from(BoundEpisodes(episodes).view(), rate, options);
  return nb::make_tuple(to_python(made.actions), made.state ? to_python(*made.state) : nb::none(),
                        to_python(made.offsets), to_python(made.rows));
}

}  // namespace

void bind_episodes(nb::module_& module) {
  const auto given = nb::arg();
  const auto optional = nb::arg().none();
  module.def("check_lengths", &check_lengths_op, given, given, optional, optional, given, optional);
  module.def("check_precision", &check_precision_op);
  module.def("check_summed_once", &check_summed_once_op, optional, given, given, given);
  module.def("places_in_index", [](nb::handle index, nb::handle wanted) {
    return to_python(
        host::places_in_index(input(index, "index").view, input(wanted, "index").view));
  });
  module.def("resample", &resample_op);
  module.def("sum_steps", [](nb::handle episodes, const RecipeOptions& options) {
    return to_python(sum_steps(BoundEpisodes(episodes).view(), options.summed, options.window));
  });
}

}  // namespace stepform::python
