#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/chunker.hpp"
#include "stepform/delta.hpp"
#include "stepform/error.hpp"
#include "stepform/export.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/norm_stats.hpp"
#include "stepform/normalizer.hpp"
#include "stepform/stats.hpp"
#include "stepform/tokens.hpp"
#include "stepform/value.hpp"

namespace stepform {

/// The two tracks of a recipe.
enum class Role : std::uint8_t { kActions, kState };

/// A `Mode`, or none.
enum class Scaling : std::uint8_t { kMeanStd, kQuantile, kMinMax, kIdentity };

/// The options that each track has. docs/recipes.md says which of them the state takes from the
/// actions where it has none of its own.
struct TrackOptions {
  std::optional<std::vector<std::string>> columns{};
  std::optional<Scaling> mode{};
  std::optional<std::array<double, 2>> quantiles{};
  std::optional<double> clip{};
  std::optional<double> min_spread{};
  std::optional<std::int64_t> pad_to{};
  std::optional<std::vector<bool>> mask{};
  std::optional<std::vector<bool>> mean_std_on{};
  bool per_timestamp = false;
  std::optional<std::vector<bool>> binary{};  ///< By stored column.
  std::optional<double> clip_output{};
  std::vector<std::int64_t> slots{};
  std::optional<Tokenizer> tokens{};
};

/// How a dataset becomes a model's tensors. docs/recipes.md describes each option.
struct STEPFORM_API RecipeOptions {
  TrackOptions actions{std::nullopt, Scaling::kMeanStd, std::array{0.01, 0.99}};
  TrackOptions state{};
  ChunkWindow window{};
  Delta delta{};
  /// Delta dimensions by name, until a dataset has said which they are.
  std::vector<std::string> delta_names{};
  Edge edge = Edge::kRepeat;
  Convention convention = Convention::kOpenpi;
  std::optional<double> eps{};
  /// The causes of refusal that the user has accepted.
  std::vector<std::string> accept{};
  /// The state's twin of `delta`, with the options state_delta, state_relative and state_sincos.
  Delta state_relative{};
  /// Its sines and cosines by name, until a dataset has said which they are.
  std::vector<std::string> sincos_names{};
  /// These four act as episodes are read: give the reader their `resampling_of`.
  std::optional<double> fps{};
  std::vector<bool> interpolate{};
  std::vector<bool> state_interpolate{};
  std::vector<bool> summed{};

  /// From fields with the options' names. An absent one has its default. The result is checked.
  static RecipeOptions from_value(const Value& value);
  Value to_value() const;

  /// Throws `ArgumentError` for options that are wrong whatever the data is.
  void check() const;

  /// A role's options, with those that it takes from the actions filled in.
  TrackOptions track(Role role) const;

  /// What changes a role's stored rows before they are scaled. Throws while it holds names.
  const Delta& parts(Role role) const;

  /// The model's dimensions that are never scaled: binary ones, sines and cosines.
  std::vector<bool> unscaled(Role role, std::int64_t width) const;
  /// Those that are a stored column, scaled and no more.
  std::vector<bool> scaled_as_stored(Role role, std::int64_t width) const;

  /// Those of a `Chunker` that scales nothing, and of the statistics.
  ChunkerOptions chunker_options() const;
  StatsOptions stats_options() const;

  /// The options in which these contradict those that statistics were made with.
  std::vector<std::string> differences(const RecipeOptions& made_with) const;

  /// What scales a role's `width` dimensions. If the statistics are stepform's `own_fit`, a
  /// dimension of the state whose min is its max normalizes as that constant does, whatever its
  /// value: the model has seen no other. Another tool's statistics keep that tool's formula.
  Normalizer normalizer(Role role, const NormStats& stats, std::int64_t width,
                        bool own_fit = false) const;
};

/// A row of the one table of options, from which flags and the manual are made.
struct OptionInfo {
  const char* name;
  const char* group;  ///< "columns", "chunk", "scaling" or "accept"
  const char* kind;   ///< Of value, such as "integer", "flags" or "choice".
  const char* usual;  ///< The default, in words.
  const char* meaning;
  std::vector<std::string> choices{};
};

STEPFORM_API std::vector<OptionInfo> option_table();

/// A reason for a refusal that a user may overrule, and what they then vouch for.
struct Cause {
  const char* name;
  const char* claim;
};

STEPFORM_API std::vector<Cause> causes();

/// A `DataError` that a user may overrule.
struct STEPFORM_API Refusal : DataError {
  Refusal(const Cause& known, const std::string& text) : DataError(text), cause(known.name) {}
  const char* cause;  ///< What to put in `accept`.
};

/// Throws `Refusal` with `problem` and how to accept it, unless `cause` is among `accepted`.
STEPFORM_API void refuse(std::string_view cause, const std::string& problem,
                         const std::vector<std::string>& accepted);

/// What a recipe knows of one track of the data that it was fitted to.
struct FittedTrack {
  std::int64_t width = 0;            ///< The model's, before padding. 0 where there is no state.
  std::vector<std::string> names{};  ///< Of the stored dimensions. Empty if they are not known.
  NormStats stats{};
  /// How a stored recipe scaled it. A model may have been trained so, so only changes are judged.
  std::optional<TrackOptions> stored_with{};
};

/// Options with their statistics. A `Codec` serves one.
struct STEPFORM_API Recipe {
  static constexpr std::int64_t kVersion = 2;

  RecipeOptions options{};
  FittedTrack actions{};
  FittedTrack state{};
  std::optional<double> fps{};
  /// Those that started a chunk. 0 for statistics that another tool made.
  std::int64_t frames = 0;
  /// Whether the statistics are of values that a `prepare` function had changed.
  bool prepare_changes_values = false;
  /// The other fields of its file, which say where the data came from. They are kept as they are.
  Value::Fields provenance{};

  /// From the fields that docs/files.md lists, with the statistics by role under "stats".
  /// Throws `ArgumentError`, naming the field, or `DataError` for one of another version.
  static Recipe from_value(const Value& value);
  Value to_value() const;

  const FittedTrack& fitted(Role role) const { return role == Role::kActions ? actions : state; }
  /// What scales a role, in training and on the robot.
  Normalizer normalizer(Role role) const;
  /// Those of the `Chunker` that gives a model its batches. Throws `DataError` for options that
  /// would turn the fitted actions into others. `make_chunker` also judges the episodes.
  ChunkerOptions chunker_options() const;
};

/// Whether a field is a statistic: "mean", "q01", "per_timestamp_count" and the like.
STEPFORM_API bool is_statistic(std::string_view field);

/// Of the statistics under each of `entries`' keys. It follows their numbers and not their text, so
/// that a file may be laid out anew.
STEPFORM_API std::string statistics_checksum(const Value& entries);

/// Of what a recipe's statistics were made for, and of any under "stats", from its file's fields.
/// It leaves out how a model sees them, which may be edited.
STEPFORM_API std::string fit_checksum(const Value& recipe);

}  // namespace stepform
