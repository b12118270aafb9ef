#include <algorithm>
#include <span>

#include "host/checks.hpp"
#include "host/loader/order.hpp"
#include "host/message.hpp"
#include "host/reader/held_episodes.hpp"
#include "host/reader/precision.hpp"
#include "host/spelling.hpp"
#include "stepform/recipe.hpp"

namespace stepform::host {
namespace {

void check_length(const char* name, std::optional<std::int64_t> length, std::int64_t wanted) {
  if (length && *length != wanted) fail(name, " must have ", wanted, " elements, not ", *length);
}

}  // namespace

void check_lengths(const ConstView& offsets, const EpisodeLengths& lengths) {
  const std::int64_t frames = lengths.actions;
  if (lengths.state && *lengths.state != frames) {
    fail("actions has ", frames, " frames, but state has ", *lengths.state);
  }
  const std::span<const std::int64_t> bounds = rows_in("offsets", offsets);
  const auto refuse_offsets = [frames](const auto&... fault) {
    fail("offsets must rise from 0 to the ", frames, " frames, but ", fault...);
  };
  if (bounds.empty()) refuse_offsets("there are none");
  if (bounds.front() != 0 || bounds.back() != frames) {
    refuse_offsets("they run from ", bounds.front(), " to ", bounds.back());
  }
  if (const auto fall = std::ranges::is_sorted_until(bounds); fall != bounds.end()) {
    refuse_offsets(*fall, " follows ", fall[-1]);
  }
  check_length("index", lengths.index, frames);
  check_length("episode_index", lengths.episode_index, std::ssize(bounds) - 1);
  check_length("dataset_index", lengths.dataset_index, std::ssize(bounds) - 1);
}

void check_precision_by_episode(const ConstView& values, const ConstView& offsets,
                                const ConstView& numbers, const std::string& role,
                                const std::vector<std::string>& accept) {
  if (values.rank() != 2 || values.shape[1] < 1) fail("values must be [frames, width]");
  check_dense("values", values, DType::kFloat64, values.shape, {});
  const std::span<const std::int64_t> names = rows_in("episode_index", numbers);
  check_lengths(offsets, {.actions = values.shape[0], .episode_index = std::ssize(names)});
  const std::span<const std::int64_t> bounds = rows_in("offsets", offsets);
  const std::int64_t width = values.shape[1];
  const auto* const rows = static_cast<const double*>(values.data);
  for (std::size_t episode = 0; episode < names.size(); ++episode) {
    RoundingLoss loss;
    loss.add({rows + bounds[episode] * width, rows + bounds[episode + 1] * width}, width);
    loss.check(message("the ", role, " of episode ", names[episode]), accept);
  }
}

Array places_in_index(const ConstView& index, const ConstView& wanted) {
  const std::span<const std::int64_t> sorted = rows_in("index", index);
  Array places(DType::kInt64, wanted.shape);
  auto* next = places.data<std::int64_t>();
  for (const std::int64_t number : rows_in("index", wanted)) {
    const auto found = std::ranges::equal_range(sorted, number);
    if (found.size() != 1) {
      fail<FrameError>(
          "index ", number,
          found.empty() ? " is not in these episodes" : " is in these episodes more than once");
    }
    *next++ = found.begin() - sorted.begin();
  }
  return places;
}

void check_summed_once(const Increments& earlier, const RecipeOptions& options, bool is_thinned) {
  if (earlier.rows > 1) {
    fail("these episodes are a chunker's, with increments that are summed over ", earlier.rows,
         " rows: give the episodes that it was made from");
  }
  if (std::ranges::count(options.summed, true) > 0 && earlier.were_resampled &&
      earlier.summed.empty()) {
    fail("these episodes were resampled without ", option("summed"),
         ", which lost or repeated increments: read them with it, or give their files in their "
         "place");
  }
  const auto is_summed = [&](std::size_t dimension) {
    return dimension < options.summed.size() && options.summed[dimension];
  };
  if (is_thinned && !std::ranges::all_of(earlier.summed, is_summed)) {
    fail("these episodes were read with ", option("summed"),
         ", and steps that pass over rows would lose their increments: give that here too");
  }
}

Resampled resample_from(const EpisodesView& episodes, double rate, const RecipeOptions& options) {
  const std::int64_t frames = episodes.actions.shape[0];
  check_lengths(episodes.offsets, {frames});
  const std::span<const std::int64_t> bounds = rows_in("offsets", episodes.offsets);
  const Array times(DType::kFloat64, {frames});
  for (std::size_t episode = 1; episode < bounds.size(); ++episode) {
    const std::int64_t first = bounds[episode - 1];
    for (std::int64_t row = first; row < bounds[episode]; ++row) {
      times.data<double>()[row] = static_cast<double>(row - first) / rate;
    }
  }
  return resample(episodes, times.view(), resampling_of(options).value_or(Resampling{}));
}

}  // namespace stepform::host
