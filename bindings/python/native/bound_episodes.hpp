#pragma once

#include <optional>
#include <set>

#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_tensors.hpp"
#include "stepform/episodes.hpp"

namespace stepform::python {

/// The arrays of a `stepform.Episodes`, kept alive.
class BoundEpisodes {
 public:
  explicit BoundEpisodes(nb::handle episodes)
      : BoundEpisodes(nb::getattr(episodes, "actions"), nb::getattr(episodes, "state"),
                      nb::getattr(episodes, "offsets")) {}

  bool has_moved() const {
    return torch::has_moved(actions_) || torch::has_moved(offsets_) ||
           (state_ && torch::has_moved(*state_));
  }

  /// The same arrays, wherever they are now.
  BoundEpisodes anew() const {
    return {actions_.object, state_ ? state_->object : nb::none(), offsets_.object};
  }

  EpisodesView view() const {
    return {actions_.view, state_ ? std::optional<ConstView>(state_->view) : std::nullopt,
            offsets_.view};
  }

  /// Call it, with the GIL, before queueing a kernel that reads them. The caller may drop the
  /// episodes before it has run, and Torch would then wait only for the stream that made them.
  void use_on(const Context& context) const {
    if (!context.device.is_cuda() || !streams_.insert(context.stream).second) return;
    torch::record_stream(actions_);
    torch::record_stream(offsets_);
    if (state_) torch::record_stream(*state_);
  }

  const Operand& actions() const { return actions_; }
  Context context() const { return context_of(actions_); }

 private:
  BoundEpisodes(nb::handle actions, nb::handle state, nb::handle offsets)
      : actions_(input(actions, "actions")), offsets_(input(offsets, "offsets")) {
    if (!state.is_none()) state_ = input(state, "state");
  }

  Operand actions_;
  std::optional<Operand> state_;
  Operand offsets_;
  mutable std::set<void*> streams_;
};

}  // namespace stepform::python
