#pragma once

// What the picture of an inspection shows: some episodes over each other, in some dimensions.

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "stepform/inspect.hpp"
#include "stepform/layout.hpp"

namespace stepform::host {

class STEPFORM_API Sketch {
 public:
  /// A piece of an episode. A long one keeps its extremes.
  struct Trace {
    std::int64_t mark;  ///< Its place in the legend, or -1.
    Array points;       ///< float64 `[points, 1 + panels]`: the frame, and each panel's value.
  };

  /// Chooses the first marked episodes and others from all over, and the dimensions that move.
  Sketch(const Inspection& found, const Layout& layout);

  /// Takes the shards that the `Inspector` took.
  void add(const EpisodesView& shard, const std::int64_t* episode_index,
           const std::int64_t* dataset_index);

  std::string title;
  std::vector<std::string> panels;  ///< Their titles.
  std::vector<std::string> legend;
  std::vector<Trace> traces;

 private:
  using Key = std::pair<std::int64_t, std::int64_t>;  ///< A dataset, and an episode's number.

  void choose_panels(const Inspection& found, const DataNames& names,
                     const std::set<std::int64_t>& blamed);
  Array points_of(const EpisodesView& shard, std::int64_t first, std::int64_t end) const;

  std::vector<Key> marked_;
  std::set<std::int64_t> wanted_;
  std::vector<std::int64_t> columns_;  ///< The state's count on from the actions'.
  std::array<std::int64_t, 2> widths_;
  Key last_{-1, 0};
  std::int64_t next_frame_ = 0;  ///< Of the episode `last_`.
};

}  // namespace stepform::host
