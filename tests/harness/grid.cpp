// Runs a block's threads as fibers, which switch only at barriers.
//
// ThreadSanitizer is told that each fiber is a thread, and that nothing but a barrier orders them.
// It then reports the races that a GPU could have, although the fibers take turns. This file is
// built without sanitizers, so that the scheduler's own state is not mistaken for a race.

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "tests/harness/grid.hpp"

#if defined(HARNESS_THREAD_SANITIZER)
#include <sanitizer/tsan_interface.h>
#elif defined(HARNESS_ADDRESS_SANITIZER)
#include <sanitizer/common_interface_defs.h>
#endif

namespace harness {
namespace {

constexpr std::size_t kStackBytes = std::size_t{64} << 10;
constexpr unsigned kMaxThreads = 1024;

/// With HARNESS_SAMPLES_GRIDS set, a huge grid runs only its first, middle and last blocks.
bool is_left_out(Position position) {
  static const bool samples = std::getenv("HARNESS_SAMPLES_GRIDS") != nullptr;
  if (!samples || position.blocks < 1U << 16) return false;
  const auto is_near = [&](long block) { return std::abs(position.block - block) < 4096; };
  return !is_near(0) && !is_near(position.blocks / 2) && !is_near(position.blocks);
}

struct Fiber {
  ucontext_t context;
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  void* sanitizer = nullptr;
  bool finished = false;
};

#ifdef HARNESS_THREAD_SANITIZER
void release(void* token) { __tsan_release(token); }
void acquire(void* token) { __tsan_acquire(token); }
#else
void release(void* /*token*/) {}
void acquire(void* /*token*/) {}
#endif

/// A multiprocessor: it runs one block at a time, and keeps its fibers from launch to launch.
class Multiprocessor {
 public:
  void run(Position first, unsigned block_stride, const std::function<void()>& thread);
  Position position() const { return position_; }
  int barrier(bool predicate);

 private:
  static void fiber_main();
  void run_block();
  void start(Fiber& fiber);
  void switch_to(Fiber& from, Fiber& to);

  std::array<Fiber, kMaxThreads> fibers_;
  Fiber scheduler_;
  Fiber* previous_ = nullptr;
  const std::function<void()>* thread_ = nullptr;
  Position position_{};
  unsigned phase_ = 0;
  int count_ = 0;
  int last_count_ = 0;
  // Addresses that stand for orderings. Barriers alternate, since a thread can reach the next one
  // before another has left the last.
  char block_start_ = 0;
  char block_end_ = 0;
  std::array<char, 2> barriers_{};
};

thread_local Multiprocessor* current = nullptr;

void Multiprocessor::switch_to(Fiber& from, Fiber& to) {
  previous_ = &from;
#if defined(HARNESS_THREAD_SANITIZER)
  __tsan_switch_to_fiber(to.sanitizer, __tsan_switch_to_fiber_no_sync);
#elif defined(HARNESS_ADDRESS_SANITIZER)
  __sanitizer_start_switch_fiber(&from.sanitizer, to.stack, to.stack_bytes);
#endif
  // Not swapcontext, which AddressSanitizer intercepts to wipe the stack's red zones.
  volatile bool resumed = false;
  getcontext(&from.context);
  if (!resumed) {
    resumed = true;
    setcontext(&to.context);
  }
#ifdef HARNESS_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(from.sanitizer, &previous_->stack, &previous_->stack_bytes);
#endif
}

void Multiprocessor::fiber_main() {
  Multiprocessor& self = *current;
  Fiber& fiber = self.fibers_[self.position_.thread];
#ifdef HARNESS_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(nullptr, &self.scheduler_.stack, &self.scheduler_.stack_bytes);
#endif
  while (true) {
    acquire(&self.block_start_);
    (*self.thread_)();
    release(&self.block_end_);
    fiber.finished = true;
    self.switch_to(fiber, self.scheduler_);
  }
}

void Multiprocessor::start(Fiber& fiber) {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) die("no memory for a fiber's stack");
  fiber.stack = stack;
  fiber.stack_bytes = kStackBytes;
  getcontext(&fiber.context);
  fiber.context.uc_stack = {stack, 0, kStackBytes};
  makecontext(&fiber.context, fiber_main, 0);
#ifdef HARNESS_THREAD_SANITIZER
  fiber.sanitizer = __tsan_create_fiber(0);
#endif
}

int Multiprocessor::barrier(bool predicate) {
  char* token = &barriers_[phase_ % 2];
  count_ += predicate ? 1 : 0;
  release(token);
  switch_to(fibers_[position_.thread], scheduler_);
  acquire(token);
  return last_count_;
}

void Multiprocessor::run_block() {
  release(&block_start_);
  for (unsigned finished = 0; finished < position_.threads; ++phase_) {
    for (position_.thread = 0; position_.thread < position_.threads; ++position_.thread) {
      Fiber& fiber = fibers_[position_.thread];
      if (fiber.stack == nullptr) start(fiber);
      fiber.finished = false;
      switch_to(scheduler_, fiber);
      finished += fiber.finished ? 1 : 0;
    }
    if (finished != 0 && finished != position_.threads) die("a thread skipped a barrier");
    last_count_ = count_;
    count_ = 0;
  }
  acquire(&block_end_);
}

void Multiprocessor::run(Position first, unsigned block_stride,
                         const std::function<void()>& thread) {
  current = this;
  thread_ = &thread;
#ifdef HARNESS_THREAD_SANITIZER
  scheduler_.sanitizer = __tsan_get_current_fiber();
#endif
  for (position_ = first; position_.block < first.blocks; position_.block += block_stride) {
    if (!is_left_out(position_)) run_block();
  }
  current = nullptr;
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  static auto* multiprocessors = new std::array<Multiprocessor, 2>;
#ifdef HARNESS_THREAD_SANITIZER
  // Odd and even blocks are not ordered against each other, so races between blocks show too.
  if (blocks > 1) {
    std::thread odd([&] { (*multiprocessors)[1].run({0, 1, threads, blocks}, 2, thread); });
    (*multiprocessors)[0].run({0, 0, threads, blocks}, 2, thread);
    odd.join();
    return;
  }
#endif
  (*multiprocessors)[0].run({0, 0, threads, blocks}, 1, thread);
}

Position position() {
  if (current == nullptr) die("host code read a thread index");
  return current->position();
}

int barrier(bool predicate) { return current->barrier(predicate); }

void die(const char* problem) {
  std::fprintf(stderr, "CUDA harness: %s\n", problem);
  std::abort();
}

}  // namespace harness
