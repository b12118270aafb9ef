#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <system_error>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/recipe/executor_schedule.hpp"
#include "kernels/scalar.hpp"
#include "stepform/executor.hpp"

namespace stepform {
namespace {

using host::fail;
using host::Schedule;

/// Up to here, and a chunk beyond, a double holds every tick.
constexpr std::int64_t kLargestTick = std::int64_t{1} << 52;
/// How far commands and pushes may lag behind the newest observation, beyond what chunks cover.
constexpr std::int64_t kSpareTicks = 64;
constexpr double kLargestExecutorBytes = 4e9;

/// A mutex whose holder runs at the priority of a thread that waits for it. With an ordinary one, a
/// real-time thread would wait for as long as the holder is kept off its core.
class InheritingMutex {
 public:
  InheritingMutex() {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    const int error = pthread_mutex_init(&mutex_, &attributes);
    pthread_mutexattr_destroy(&attributes);
    if (error != 0) throw std::system_error(error, std::generic_category(), "pthread_mutex_init");
  }
  InheritingMutex(const InheritingMutex&) = delete;
  InheritingMutex& operator=(const InheritingMutex&) = delete;
  ~InheritingMutex() { pthread_mutex_destroy(&mutex_); }

  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t mutex_{};
};

/// The states of the latest ticks. Tick `k` has place `k` modulo the capacity.
class ObservedStates {
 public:
  ObservedStates(std::int64_t width, std::int64_t capacity)
      : width_(width), ticks_(capacity, kNone), states_(capacity * width) {}

  bool empty() const { return newest_ == kNone; }
  std::int64_t first() const { return first_; }
  std::int64_t newest() const { return newest_; }
  bool has(std::int64_t tick) const { return ticks_[place(tick)] == tick; }
  /// Whether it may have been observed, so long ago that a later tick has taken its place.
  bool has_lost(std::int64_t tick) const { return ticks_[place(tick)] > tick && tick >= first_; }
  const double* at(std::int64_t tick) const { return states_.data() + place(tick) * width_; }

  void keep(std::int64_t tick, const std::vector<double>& state) {
    if (empty()) first_ = tick;
    newest_ = ticks_[place(tick)] = tick;
    std::ranges::copy(state, states_.begin() + place(tick) * width_);
  }

  void clear() {
    std::ranges::fill(ticks_, kNone);
    newest_ = kNone;
  }

 private:
  static constexpr std::int64_t kNone = std::numeric_limits<std::int64_t>::min();

  std::int64_t place(std::int64_t tick) const {
    const std::int64_t rest = tick % std::ssize(ticks_);
    return rest < 0 ? rest + std::ssize(ticks_) : rest;
  }

  std::int64_t width_;
  std::vector<std::int64_t> ticks_;
  std::vector<double> states_;
  std::int64_t first_ = kNone;
  std::int64_t newest_ = kNone;
};

/// How many chunks can be in use at once, with one for each tick.
std::int64_t chunks_to_hold(const ChunkWindow& window) {
  return std::max<std::int64_t>(window.first_step, 0) + (window.horizon - 1) * window.stride + 1 +
         kSpareTicks;
}

std::int64_t states_to_hold(const ChunkWindow& window) {
  std::int64_t earliest = 0;
  for (const std::int64_t step : window.state_steps) earliest = std::min(earliest, step);
  return chunks_to_hold(window) - earliest;
}

bool is_observable(std::int64_t state_step) { return state_step <= 0; }

/// The shape of an encoded state or history, without the rows of the future.
Dims observable_part(Dims shape, const ChunkWindow& window) {
  if (shape.rank() > 1) shape[0] = std::ranges::count_if(window.state_steps, is_observable);
  return shape;
}

Codec executable(Recipe recipe, const ExecutorOptions& options) {
  if (options.merge > Merge::kBlend) fail("no merge has the number ", int(options.merge));
  if (!std::isfinite(options.decay)) fail("decay must be finite, not ", options.decay);
  if (!std::isfinite(options.blend_steps) || options.blend_steps < 0) {
    fail("blend_steps must be finite, and 0 or more, not ", options.blend_steps);
  }
  Codec codec(std::move(recipe));
  const ChunkWindow& window = codec.recipe().options.window;
  const auto bytes_of = [&](std::int64_t rows, Role role) {
    return 8 * static_cast<double>(rows) * static_cast<double>(codec.stored_width(role) + 1);
  };
  const double bytes =
      bytes_of(chunks_to_hold(window), Role::kActions) * static_cast<double>(window.horizon) +
      bytes_of(states_to_hold(window), Role::kState);
  if (bytes > kLargestExecutorBytes) {
    fail("the chunks and states that can be in use at once would take ", bytes / 1e9,
         " GB: give the recipe a shorter horizon or history");
  }
  return codec;
}

void check_tick(std::int64_t tick) {
  if (tick < -kLargestTick || tick > kLargestTick) fail("a tick must be within 2^52, not ", tick);
}

void check_executor_out(const View& out, const Dims& shape) {
  if (out.dtype < DType::kFloat32) fail<DTypeError>("out must be float32 or 64, not ", out.dtype);
  host::check_dense("out", out, out.dtype, shape, {});
}

/// Into a dense `[..., width]` of float32 or float64.
void write_row(const double* values, const View& rows, std::int64_t row) {
  const std::int64_t width = rows.shape[-1];
  if (rows.dtype == DType::kFloat64) {
    std::copy_n(values, width, static_cast<double*>(rows.mutable_data()) + row * width);
  } else {
    std::transform(values, values + width, static_cast<float*>(rows.mutable_data()) + row * width,
                   [](double value) { return static_cast<float>(value); });
  }
}

}  // namespace

Merge parse_merge(std::string_view name) {
  if (name == "replace") return Merge::kReplace;
  if (name == "ensemble") return Merge::kEnsemble;
  if (name == "blend") return Merge::kBlend;
  fail("merge must be 'replace', 'ensemble' or 'blend', not '", name, "'");
}

/// Locks are taken in the order of the fields. Changing `schedule` takes both `pushing` and
/// `commanding`, and reading it takes either, so `prefix` does not hold up `command`.
struct Executor::Parts {
  const Codec codec;
  const ChunkWindow& window = codec.recipe().options.window;
  const std::int64_t state_width = codec.stored_width(Role::kState);
  const std::int64_t history_length = std::ssize(window.state_steps);
  const Dims history_shape =
      history_length == 0 ? Dims{state_width} : Dims{history_length, state_width};
  const Dims encoded_shape =
      state_width == 0 ? Dims{0} : codec.encoded_shape(Role::kState, history_shape);
  const Dims observation_shape = observable_part(encoded_shape, window);
  const Dims command_shape{codec.stored_width(Role::kActions)};
  const Dims commands_shape{window.horizon, command_shape[0]};
  const Dims chunk_shape = codec.encoded_shape(Role::kActions, commands_shape);
  Schedule schedule;

  InheritingMutex pushing;
  std::vector<double> base = std::vector<double>(state_width);  ///< The state of a chunk's tick.
  const Array commands{DType::kFloat64, commands_shape};        ///< Also used as float32.
  Schedule::Workspace for_prefix = schedule.workspace();

  InheritingMutex observing;
  ObservedStates states{state_width, states_to_hold(window)};
  std::vector<double> present = std::vector<double>(state_width);
  const Array history{DType::kFloat64, history_shape};  ///< Also used as float32.
  const Array encoded{DType::kFloat64, encoded_shape};  ///< Likewise.

  InheritingMutex commanding;
  Schedule::Workspace for_command = schedule.workspace();
  double last_commanded = Schedule::kNever;

  Parts(Recipe recipe, const ExecutorOptions& options)
      : codec(executable(std::move(recipe), options)),
        schedule(codec.recipe(), command_shape[0], options, chunks_to_hold(window)) {}

  ConstView base_view() const { return {base.data(), {state_width}}; }

  void check_order(std::int64_t tick) const {
    check_tick(tick);
    if (tick >= states.newest()) return;
    fail<DataError>("tick ", tick, " is observed after tick ", states.newest(),
                    ": ticks never go back, so call reset for a new episode");
  }

  /// The state at `tick + step`, as training has it: before an episode, that is its first. The
  /// present one fills the rows of the future, which are encoded only to keep the history whole.
  const double* state_at(std::int64_t tick, std::int64_t step) const {
    const std::int64_t wanted = states.empty() ? tick : std::max(tick + step, states.first());
    if (wanted >= tick) return present.data();
    if (states.has(wanted)) return states.at(wanted);
    fail<DataError>("the history at tick ", tick, " needs tick ", wanted,
                    ", which was not observed: observe every tick, and one that was missed with "
                    "the nearest state that you have");
  }

  void encode_history(std::int64_t tick, DType dtype) const {
    const View rows(history.data<void>(), dtype, history_shape);
    const View results(encoded.data<void>(), dtype, encoded_shape);
    if (std::ranges::count(window.state_steps, 0) == 0) {
      // A history that leaves the present out must not keep a bad state for a later one.
      for (std::int64_t k = 0; k < std::max<std::int64_t>(history_length, 1); ++k) {
        write_row(present.data(), rows, k);
      }
      codec.encode_state(rows, results);
    }
    for (std::int64_t k = 0; k < history_length; ++k) {
      write_row(state_at(tick, window.state_steps[k]), rows, k);
    }
    if (history_length > 0) codec.encode_state(rows, results);
  }

  /// Copies the rows of `encoded` that are not of the future.
  void write_observation(const View& out) const {
    const std::int64_t bytes = encoded_shape[-1] * size_of(out.dtype);
    auto* next = static_cast<char*>(out.mutable_data());
    for (std::int64_t k = 0; k < std::max<std::int64_t>(history_length, 1); ++k) {
      if (history_length > 0 && !is_observable(window.state_steps[k])) continue;
      next = std::copy_n(static_cast<const char*>(encoded.data<void>()) + k * bytes, bytes, next);
    }
  }

  /// Sets `base` to the state of `tick`. If that is lost, it returns false, and takes the newest.
  bool load_base(std::int64_t tick) {
    check_tick(tick);
    const std::lock_guard lock(observing);
    const bool is_kept = states.has(tick);
    if (!is_kept && !states.has_lost(tick)) {
      fail<DataError>("tick ", tick, " was not observed since the last reset: give the tick that ",
                      "`observe` had for the model's input");
    }
    std::copy_n(states.at(is_kept ? tick : states.newest()), state_width, base.begin());
    return is_kept;
  }
};

Executor::Executor(Recipe recipe, const ExecutorOptions& options)
    : parts_(std::make_unique<Parts>(std::move(recipe), options)) {}
Executor::Executor(Executor&& other) noexcept = default;
Executor& Executor::operator=(Executor&& other) noexcept = default;
Executor::~Executor() = default;

const Codec& Executor::codec() const { return parts_->codec; }
const Dims& Executor::observation_shape() const { return parts_->observation_shape; }
const Dims& Executor::chunk_shape() const { return parts_->chunk_shape; }
const Dims& Executor::command_shape() const { return parts_->command_shape; }

void Executor::observe(const ConstView& state, std::int64_t tick, const View& out) {
  Parts& own = *parts_;
  if (own.state_width == 0) fail("this recipe has no state: observe the tick without one");
  host::check_input("state", state, {});
  if (state.shape != Dims{own.state_width}) {
    fail<DataError>("state has shape ", state.shape, ", but the robot's has shape [",
                    own.state_width, "]: give the present state, not encoded or padded");
  }
  check_executor_out(out, own.observation_shape);

  const std::lock_guard lock(own.observing);
  own.check_order(tick);
  for (std::int64_t i = 0; i < own.state_width; ++i) {
    own.present[i] = kernels::load_as<double>(state.data, state.dtype, i * state.strides[0]);
  }
  own.encode_history(tick, out.dtype);
  if (own.codec.needs_state() && own.states.has(tick) &&
      !std::equal(own.present.begin(), own.present.end(), own.states.at(tick))) {
    fail<DataError>("tick ", tick, " was observed with another state, and its chunk could be ",
                    "relative to either: observe each tick once");
  }
  own.states.keep(tick, own.present);
  own.write_observation(out);
}

void Executor::observe(std::int64_t tick) {
  Parts& own = *parts_;
  if (own.state_width > 0) fail("this recipe has a state: give the robot's");
  const std::lock_guard lock(own.observing);
  own.check_order(tick);
  own.states.keep(tick, own.present);
}

void Executor::push(const ConstView& y, std::int64_t tick) {
  Parts& own = *parts_;
  // Fewer steps could be the chunk's first or its last, and only the first would decode rightly.
  if (y.rank() != 2 || y.shape[0] < own.window.horizon) {
    fail<DataError>("y has shape ", y.shape, ", but a chunk has shape ", own.chunk_shape,
                    ": push one whole chunk, or give the recipe a shorter horizon");
  }
  const std::lock_guard lock(own.pushing);
  const bool is_in_time = own.load_base(tick);
  const View commands(own.commands.data<void>(), y.dtype, own.commands_shape);
  own.codec.decode_actions(y, own.base_view(), commands);
  own.schedule.stage(commands);

  const std::lock_guard linking(own.commanding);
  if (is_in_time) {
    own.schedule.link(tick, own.last_commanded);
  } else {
    own.schedule.forget(tick);
  }
}

bool Executor::covers(double tick) const {
  const std::lock_guard lock(parts_->commanding);
  return parts_->schedule.covers(tick);
}

void Executor::command(double tick, const View& out) {
  Parts& own = *parts_;
  check_executor_out(out, own.command_shape);
  if (!std::isfinite(tick)) fail("a tick must be finite, not ", tick);
  const std::lock_guard lock(own.commanding);
  if (!own.schedule.covers(tick)) own.schedule.refuse(tick);
  own.schedule.merge(tick, own.for_command);
  own.schedule.share_out_increments(own.for_command);
  write_row(own.for_command.command.data(), out, 0);
  own.last_commanded = tick;
}

std::int64_t Executor::prefix(std::int64_t tick, const View& out) const {
  Parts& own = *parts_;
  check_executor_out(out, own.chunk_shape);
  const std::lock_guard lock(own.pushing);
  if (!own.load_base(tick)) {
    fail<DataError>("tick ", tick,
                    " is so long past that its state is forgotten: give a recent one");
  }
  const View commands(own.commands.data<void>(), out.dtype, own.commands_shape);
  std::int64_t count = 0;
  for (std::int64_t step = 0; step < own.window.horizon; ++step) {
    const auto due = static_cast<double>(tick + own.window.first_step + step * own.window.stride);
    if (count == step && own.schedule.covers(due)) {
      own.schedule.merge(due, own.for_prefix);
      ++count;
    }
    write_row(own.for_prefix.command.data(), commands, step);
  }
  if (count == 0) {
    std::fill_n(static_cast<char*>(out.mutable_data()), out.size() * size_of(out.dtype), 0);
  } else {
    own.codec.encode_actions(commands, own.base_view(), out);
  }
  return count;
}

void Executor::reset() {
  Parts& own = *parts_;
  const std::lock_guard no_push(own.pushing);
  const std::lock_guard no_observation(own.observing);
  const std::lock_guard no_command(own.commanding);
  own.states.clear();
  own.schedule.clear();
  own.last_commanded = Schedule::kNever;
}

}  // namespace stepform
