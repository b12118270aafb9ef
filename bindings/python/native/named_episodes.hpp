#pragma once

#include <utility>
#include <vector>

#include "bindings/python/native/bound_episodes.hpp"
#include "stepform/error.hpp"
#include "stepform/rules.hpp"

namespace stepform::python {

/// A `stepform.Episodes`, with the numbers of its episodes and datasets among the `names`.
class NamedEpisodes {
 public:
  explicit NamedEpisodes(nb::handle episodes) : episodes_(episodes) {
    names.episode_index = numbers_in(episodes, "episode_index");
    names.dataset_index = numbers_in(episodes, "dataset_index");
  }

  /// Calls `work(context)` while other threads run.
  template <class Work>
  auto released(const Work& work) const {
    const Context context = episodes_.context();
    const nb::gil_scoped_release released;
    return work(context);
  }

 private:
  const std::int64_t* numbers_in(nb::handle episodes, const char* name) {
    const nb::object object = episodes.attr(name);
    if (object.is_none()) return nullptr;
    const View& own = held_.emplace_back(input(object, name)).view;
    if (own.dtype != DType::kInt64 || !own.is_dense() || own.device.is_cuda() ||
        own.size() + 1 != view.offsets.size()) {
      throw ArgumentError(std::string(name) + " must have an int64 for each episode");
    }
    return static_cast<const std::int64_t*>(own.data);
  }

  BoundEpisodes episodes_;
  std::vector<Operand> held_;

 public:
  EpisodesView view = episodes_.view();
  DataNames names;
};

/// A part of `bind_rules`.
void bind_reports(nb::module_& module);

}  // namespace stepform::python
