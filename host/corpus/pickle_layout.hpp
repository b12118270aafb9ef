#pragma once

// Whether a pickle's dicts are frames or episodes, as the shapes of their values tell.

#include <functional>
#include <map>

#include "host/corpus/text.hpp"

namespace stepform::corpus {

using ValueShape = std::vector<int64_t>;

struct PickledRecords {
  std::map<std::string, ValueShape> first;  ///< The shapes of the first dict's values.
  /// A column's shape in each dict. One that lacks it has an empty shape.
  std::function<std::vector<ValueShape>(const std::string&)> shapes;
  /// The numbers in a vector of the first dict. None if it holds anything else.
  std::function<std::vector<double>(const std::string&)> numbers;
  int64_t count;
  bool is_lone;           ///< Whether the pickle is one dict, and not a list.
  bool share_an_episode;  ///< Whether the first two have the same `episode_index`.
};

/// The rules for one reading of one pickle.
struct PickleLayout {
  std::string name;
  Names named;   ///< The columns that were asked for, the first of the actions first.
  Names beside;  ///< If only other columns are wanted: the actions and the state, which decide.
  Names accept;
  std::optional<bool> says_episodes;  ///< What the user has said that the dicts are.

  /// Less an optional column that holds pictures, as a `frame` may.
  Names readable(Names columns, const PickledRecords& records) const;

  /// Refuses dicts that could well be either.
  bool are_episodes(const PickledRecords& records, const Names& columns) const;

  /// The frames of an episode whose arrays have these lengths. A column may also have the row after
  /// the last action. Throws `DataError`, naming `place`, if one that is needed has any other
  /// length.
  int64_t frames_of(const std::vector<std::pair<std::string, int64_t>>& lengths,
                    const std::string& place, bool is_one_of_several) const;
};

}  // namespace stepform::corpus
