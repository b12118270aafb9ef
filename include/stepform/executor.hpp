#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "stepform/codec.hpp"
#include "stepform/export.hpp"
#include "stepform/recipe.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// How the chunks that cover a tick become one command. They count in the order of their own ticks.
enum class Merge : std::uint8_t {
  kReplace,   ///< The newest one's.
  kEnsemble,  ///< Their mean, with weights `exp(-decay * i)`, where `i` is 0 for the oldest.
  kBlend,     ///< Each fades in over the older ones, from the last tick commanded before it came.
};

/// From "replace", "ensemble" or "blend". Throws `ArgumentError` for another name.
STEPFORM_API Merge parse_merge(std::string_view name);

struct ExecutorOptions {
  Merge merge = Merge::kReplace;
  double decay = 0.01;     ///< Of `kEnsemble`. A negative one favours the newest chunk.
  double blend_steps = 5;  ///< The ticks that `kBlend` takes.
};

/// Turns a model's chunks, which overlap and come late, into a command for any moment.
///
/// A tick counts the recipe's frames. Step `t` of the chunk for tick `k` is due at
/// `k + first_step + t * stride`. docs/executor.md has the whole definition.
///
/// Any thread may make any call. `command` never waits for encoding or decoding, only for a decoded
/// chunk to be linked in, and that lock inherits priority. After the constructor, only a call that
/// throws allocates, and such a call leaves the executor as it was.
///
/// All views are on the host. Each `out` is dense, and float32 or float64.
class STEPFORM_API Executor {
 public:
  /// Throws as `Codec` does, and `ArgumentError` for bad options.
  explicit Executor(Recipe recipe, const ExecutorOptions& options = {});
  Executor(Executor&& other) noexcept;
  Executor& operator=(Executor&& other) noexcept;
  ~Executor();

  const Codec& codec() const;
  /// Of the encoded state: `[S]`, or with `state_steps` `[K, S]`. `[0]` for a recipe with no state.
  /// A robot cannot observe the future, so the rows of positive `state_steps` are left out.
  const Dims& observation_shape() const;
  /// Of the model's chunk: `[horizon, padded width]`.
  const Dims& chunk_shape() const;
  /// `[stored width]`
  const Dims& command_shape() const;

  /// Keeps the robot's state `[S]` at `tick`, and writes the model's input. Ticks never go back,
  /// and those that a history needs must have been observed. The first stands in for earlier ones.
  void observe(const ConstView& state, std::int64_t tick, const View& out);
  /// The same, for a recipe with no state.
  void observe(std::int64_t tick);

  /// Takes the model's whole chunk for what was observed at `tick`, in float32 or float64. It
  /// replaces any other for that tick. Throws `DataError` if that tick was not observed.
  void push(const ConstView& y, std::int64_t tick);

  /// Whether `command` has one for `tick`.
  bool covers(double tick) const;
  /// Throws `FrameError` for a tick that no chunk covers.
  void command(double tick, const View& out);

  /// The commands that are due at the steps of a chunk for `tick`, encoded against the state that
  /// was observed then. Returns how many leading steps are covered. The rest repeat the last of
  /// those commands, and with none, `out` is zeros.
  std::int64_t prefix(std::int64_t tick, const View& out) const;

  /// Forgets all states and chunks, for a new episode.
  void reset();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace stepform
