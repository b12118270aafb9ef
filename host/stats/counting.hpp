#pragma once

// What a fit counts, beyond the chunks of the data as it is read.

#include <cstdint>
#include <optional>
#include <vector>

#include "host/recipe/derived.hpp"
#include "stepform/episodes.hpp"
#include "stepform/layout.hpp"

namespace stepform::host {

/// The layout of arrays with these `model` widths, if the options name one column for each of
/// them. Else it is empty.
STEPFORM_API Layout named_layout(const RecipeOptions& options, const Widths& model);

/// The `earlier` joints that a new fit must keep in their order, since options count them by place.
/// The earlier rate binds nothing, and nor does an order that the options now spell out anew.
STEPFORM_API std::optional<Layout> joints_to_refit(std::optional<Layout> earlier,
                                                   const RecipeOptions& options);

/// A copy of all the episodes for each of the `rows`, with those dimensions of a role as its
/// actions. If the `chunk` has deltas, its state is what each of them subtracts.
///
/// The episodes are float32, on the host. The rows count the model's dimensions, and are equally
/// long. The result has no `episode_index`.
STEPFORM_API Episodes pooled_rows(const EpisodesView& episodes, Role role,
                                  const std::vector<std::vector<std::int64_t>>& rows,
                                  const RecipeOptions& chunk);

}  // namespace stepform::host
