#pragma once

#include <optional>

#include "bindings/python/native/operand.hpp"
#include "stepform/episodes.hpp"

namespace stepform::python {

/// The arrays of a `stepform.Episodes`, kept alive.
class BoundEpisodes {
 public:
  explicit BoundEpisodes(nb::handle episodes)
      : actions_(input(nb::getattr(episodes, "actions"), "actions")),
        offsets_(input(nb::getattr(episodes, "offsets"), "offsets")) {
    const nb::object state = episodes.attr("state");
    if (!state.is_none()) state_ = input(state, "state");
  }

  EpisodesView view() const {
    return {actions_.view, state_ ? std::optional<ConstView>(state_->view) : std::nullopt,
            offsets_.view};
  }

  const Operand& actions() const { return actions_; }
  Context context() const { return context_of(actions_); }

 private:
  Operand actions_;
  std::optional<Operand> state_;
  Operand offsets_;
};

}  // namespace stepform::python
