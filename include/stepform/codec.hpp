#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/normalizer.hpp"
#include "stepform/recipe.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// A recipe made ready for one device. Safe to share between threads.
///
/// On float32 or float64, a call is one kernel, and on one chunk it allocates nothing, takes no
/// lock and starts no thread. Inputs have any strides and leading axes. Each `out` is dense, has
/// the input's floating dtype, and has the shape that `encoded_shape` or `decoded_shape` gives.
///
/// On the host, a call whose result is not finite throws `DataError`, and `out` must not be used. A
/// GPU is never waited for, so there such a result is NaN. `stream` is a `cudaStream_t`.
class STEPFORM_API Codec {
 public:
  /// No held-out state of the real datasets that were tried encodes beyond 53.
  static constexpr double kLargestState = 1000;

  /// Throws `DataError` for a recipe whose `prepare` changed values, unless it accepts that.
  explicit Codec(Recipe recipe, const Context& context = {});

  const Recipe& recipe() const { return recipe_; }
  /// The dimensions of a role as the robot has them, or 0 for a state that there is not.
  std::int64_t stored_width(Role role) const;
  /// Whether the actions are relative to the state.
  bool needs_state() const { return needs_state_; }

  /// The shape of a result, from that of the input. Both throw if the input does not fit. Steps
  /// past the horizon, and columns past the recipe's, are a model's padding, and are cut.
  Dims encoded_shape(Role role, const Dims& stored, std::int64_t step = 0) const;
  Dims decoded_shape(Role role, const Dims& y, std::int64_t step = 0) const;

  /// A robot's state `[..., S]` as the model saw states in training. Each row is encoded alone,
  /// unless a history is relative to the present state: it must then be whole, as `[..., K, S]`. On
  /// the host, one that encodes beyond `kLargestState` is refused, unless the recipe accepts that.
  void encode_state(const ConstView& state, const View& out, void* stream = nullptr) const;
  /// Throws `DataError` for a state with relative parts, sines or cosines, which has no inverse.
  void decode_state(const ConstView& y, const View& out, void* stream = nullptr) const;

  /// Chunks `[..., steps, width]` as they are stored, to what a `Chunker` gives. Their first row is
  /// step `step`. `state` is the robot's own: one `[..., S]` for each chunk, or with `state_steps`
  /// its history `[..., K, S]`.
  void encode_actions(const ConstView& chunks, const ConstView& state, const View& out,
                      std::int64_t step = 0, void* stream = nullptr) const;
  /// A model's chunks to commands. `y` is float32 or float64, since half precision rounds commands.
  void decode_actions(const ConstView& y, const ConstView& state, const View& out,
                      std::int64_t step = 0, void* stream = nullptr) const;

  /// The same, for actions that are not relative to the state.
  void encode_actions(const ConstView& chunks, const View& out, std::int64_t step = 0,
                      void* stream = nullptr) const;
  void decode_actions(const ConstView& y, const View& out, std::int64_t step = 0,
                      void* stream = nullptr) const;

  /// With the recipe's `tokens` and `state_tokens`, the ids that batches have, and the float32
  /// commands for some. These run on the host, and allocate. docs/tokens.md has the shapes. Ids
  /// that are not exactly whole chunks throw `DataError`.
  Tokens encode_state_tokens(const ConstView& state) const;
  Tokens encode_tokens(const ConstView& chunks, const std::optional<ConstView>& state = {}) const;
  Array decode_tokens(const ConstView& ids, const std::optional<ConstView>& state = {}) const;
  /// The model's chunks that the ids stand for, which is what `Executor::push` takes.
  Array chunks_of_tokens(const ConstView& ids) const;

 private:
  struct Track {
    Normalizer normalizer;
    Delta delta;
    std::vector<std::int64_t> slots;
    std::int64_t stored_width;
    std::int64_t model_width;
    std::int64_t padded_width;
    std::int64_t least_width;  ///< Of a model's output.
    double largest;            ///< Of an encoded value.
    bool clamps;               ///< Whether encoding would make a bound of infinity.
  };

  Track prepare(Role role) const;
  const Track& track(Role role) const;
  Dims without_padded_steps(Role role, Dims shape, std::int64_t step) const;
  std::optional<ConstView> present_state(const ConstView* state, const Dims& chunks) const;
  std::optional<ConstView> base_of_history(const ConstView& state) const;
  void refuse_state(Dims place, std::int64_t column, double encoded) const;
  void check_units(const ConstView& state) const;
  void run(Role role, Direction direction, ConstView input, const ConstView* state, View out,
           std::int64_t step, void* stream) const;

  Recipe recipe_;
  Context context_;
  bool needs_state_;
  Track actions_;
  std::optional<Track> state_;
  /// The state's columns that show its units, as they are stored and among the model's dimensions.
  std::vector<std::pair<std::int64_t, std::int64_t>> scaled_state_;
};

}  // namespace stepform
