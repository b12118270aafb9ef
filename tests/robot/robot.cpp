// robot RECIPE: reads a state (or its history) and a model's chunk from standard input, as float32,
// and writes the encoded state, that decoded again if it can be, the commands, and those encoded
// again. It fails if a codec allocates, takes a lock or starts a thread, or if an executor does
// more than lock.

#include <dlfcn.h>
#include <pthread.h>

#include <cstdio>
#include <exception>
#include <stepform/codec.hpp>
#include <stepform/executor.hpp>
#include <stepform/json.hpp>

namespace {

int forbidden_calls = 0;
int locks = 0;

}  // namespace

// These stand in front of glibc's. `new` comes here too.
// NOLINTBEGIN
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) { return ++forbidden_calls, __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) {
  return ++forbidden_calls, __libc_calloc(count, size);
}
void* realloc(void* old, std::size_t size) { return ++forbidden_calls, __libc_realloc(old, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) {
  return ++forbidden_calls, __libc_memalign(alignment, size);
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t size) {
  return (*memory = aligned_alloc(alignment, size)) == nullptr ? ENOMEM : 0;
}

#define NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))
int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static const auto next = NEXT(pthread_mutex_lock);
  return ++locks, next(mutex);
}
int pthread_create(pthread_t* thread, const pthread_attr_t* options, void* (*work)(void*),
                   void* argument) {
  return ++forbidden_calls, NEXT(pthread_create)(thread, options, work, argument);
}
}
// NOLINTEND

namespace {

/// Runs two episodes, each long enough for every chunk and state to give up its place.
void execute(const stepform::Recipe& recipe, stepform::Merge merge, const float* state,
             const stepform::ConstView& y) {
  using namespace stepform;
  Executor robot(recipe, {merge});
  const Array input(DType::kFloat32, robot.observation_shape());
  const Array command(DType::kFloat32, robot.command_shape());
  const Array prefix(DType::kFloat32, robot.chunk_shape());
  const std::int64_t first_step = recipe.options.window.first_step;
  forbidden_calls = 0;
  for (int episode = 0; episode < 2; ++episode) {
    for (std::int64_t tick = 0; tick < 200; ++tick) {
      robot.observe({state, {robot.codec().stored_width(Role::kState)}}, tick, input.view());
      robot.prefix(tick, prefix.view());
      robot.push(y, tick);
      const auto now = static_cast<double>(tick + first_step);
      robot.command(now, command.view());
      if (robot.covers(now + 0.5)) robot.command(now + 0.5, command.view());
    }
    robot.reset();
  }
  if (forbidden_calls != 0) throw std::logic_error("an executor allocated or made a thread");
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace stepform;
  if (argc != 2) throw std::invalid_argument("usage: robot RECIPE");
  const Codec codec(io::load_recipe(argv[1]));
  if (forbidden_calls == 0) throw std::logic_error("loading allocates, and that was not counted");

  const ChunkWindow& window = codec.recipe().options.window;
  const auto history = static_cast<std::int64_t>(window.state_steps.size());
  const std::int64_t state_width = codec.stored_width(Role::kState);
  const auto floats = [](const Dims& shape) { return Array(DType::kFloat32, shape); };
  const Array state = floats(history == 0 ? Dims{state_width} : Dims{history, state_width});
  const Array encoded_state = floats(codec.encoded_shape(Role::kState, state.shape()));
  const Delta& parts = codec.recipe().options.state_relative;
  const bool has_inverse = !parts.reads_state() && parts.sincos.empty();
  const Array decoded_state = floats(has_inverse ? state.shape() : Dims{0});
  const Array commands = floats({window.horizon, codec.stored_width(Role::kActions)});
  const Array y = floats(codec.encoded_shape(Role::kActions, commands.shape()));
  const Array encoded_commands = floats(y.shape());
  for (const Array& given : {state, y}) {
    const auto size = static_cast<std::size_t>(given.view().size());
    if (std::fread(given.data<float>(), sizeof(float), size, stdin) != size) {
      throw std::invalid_argument("the input is too short");
    }
  }

  forbidden_calls = locks = 0;
  codec.encode_state(state.view(), encoded_state.view());
  if (has_inverse) codec.decode_state(encoded_state.view(), decoded_state.view());
  codec.decode_actions(y.view(), state.view(), commands.view());
  codec.encode_actions(commands.view(), state.view(), encoded_commands.view());
  if (forbidden_calls + locks != 0) {
    throw std::logic_error("serving allocated, locked or made a thread");
  }
  for (const Merge merge : {Merge::kReplace, Merge::kEnsemble, Merge::kBlend}) {
    execute(codec.recipe(), merge, state.data<float>(), y.view());
  }

  for (const Array& result : {encoded_state, decoded_state, commands, encoded_commands}) {
    std::fwrite(result.data<float>(), sizeof(float), result.view().size(), stdout);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
