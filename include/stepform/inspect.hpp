#pragma once

// A first look at recordings. docs/inspect.md says what each finding means.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/recipe.hpp"
#include "stepform/rules.hpp"

namespace stepform {

struct Inspection {
  /// How an action goes with a column of the state.
  struct Relation {
    enum class Kind : std::uint8_t {
      kPosition,    ///< The state reaches the action `lag` frames later.
      kOtherUnits,  ///< The same, but the state is `factor` times as large.
      kMotion,      ///< The action is the state's step, and so is a delta already.
    };
    Kind kind = Kind::kPosition;
    std::int64_t column = 0;
    std::optional<std::int64_t> lag{};  ///< Unless the data moves too little to show one.
    double factor = 1;
  };

  struct Dimension {
    double min = 0;  ///< Of the finite values, or NaN if there are none.
    double max = 0;
    double period = 0;  ///< Of an angle that wraps, and else 0.
    bool begins_quaternion = false;
    std::optional<Relation> follows{};
  };

  /// An episode that is unlike the rest.
  struct Marked {
    std::int64_t episode = 0;
    std::int64_t dataset = 0;
    std::vector<std::string>
        kinds{};  ///< Of each reason: "scale", "spike", "frozen", "NaN" or "gap".
    std::vector<std::string> reasons{};  ///< Each begins with its kind.
    /// The dimensions that they are of. The state's count on from the actions'.
    std::vector<std::int64_t> dimensions{};
    bool has_only_gaps = false;  ///< Chunks end at those, so it is fit to train on.
  };

  std::vector<Dimension> actions;
  std::vector<Dimension> state;
  std::vector<std::int64_t> episodes;  ///< Each one's number.
  std::vector<std::int64_t> lengths;
  std::int64_t idle_frames = 0;
  std::vector<Marked> marked;
  /// A chunk of about a second, with the deltas, angles, poses and hold window that suit the other
  /// episodes. Its `state_index` is empty if the namesakes imply it.
  RecipeOptions advice;
};

/// Such as "goes with state 3, lag 2, wraps every 360". It may be empty.
STEPFORM_API std::string to_string(const Inspection::Dimension& dimension);

/// What a dataset's metadata says. All of it may be left out.
struct InspectOptions {
  DataNames names{};  ///< Only those of the dimensions count.
  /// For each action dimension, the state column of the same joint, or -1.
  std::vector<std::int64_t> namesakes{};
  std::vector<std::int64_t> deltas_already{};  ///< Action dimensions
};

/// Takes in float32 episodes on the host, a shard at a time and in their order. Beside a few
/// numbers for each episode, it holds at most some 100 MB.
class STEPFORM_API Inspector {
 public:
  Inspector(std::int64_t width, std::int64_t state_width, InspectOptions options = {});
  Inspector(Inspector&&) noexcept;
  Inspector& operator=(Inspector&&) noexcept;
  ~Inspector();

  /// The numbers are `[episodes]`. Neighbours with the same ones are the pieces of an episode with
  /// gaps, as the reader gives them. Without any, episodes count from 0.
  void add(const EpisodesView& shard, const std::int64_t* episode_index = nullptr,
           const std::int64_t* dataset_index = nullptr);

  /// Call it once, last. The rate sets the horizon that it advises.
  Inspection finish(std::optional<double> fps = {});

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace stepform
