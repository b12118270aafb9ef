// Runs a block's threads as fibers, which switch only at barriers, shuffles and votes.
//
// ThreadSanitizer is told that each fiber is a thread, and that nothing but a barrier orders them.
// It then reports the races that a GPU could have, although the fibers take turns. This file is
// built without sanitizers, so that the scheduler's own state is not mistaken for a race.

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <thread>
#include <vector>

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
constexpr unsigned kWarpSize = 32;

/// With HARNESS_SAMPLES_GRIDS set, a huge grid runs only its first, middle and last blocks.
bool is_left_out(Position position) {
  static const bool samples = std::getenv("HARNESS_SAMPLES_GRIDS") != nullptr;
  if (!samples || position.blocks < 1U << 16) return false;
  const auto is_near = [&](long block) { return std::abs(position.block - block) < 4096; };
  return !is_near(0) && !is_near(position.blocks / 2) && !is_near(position.blocks);
}

/// Why a fiber is not running.
enum class Wait : std::uint8_t { kTurn, kBarrier, kShuffle, kBallot, kWarpBarrier, kNextBlock };

/// A lane's part in a shuffle, a vote or a warp's barrier.
struct Exchange {
  unsigned mask = 0;
  std::uint64_t value = 0;
  unsigned source_lane = 0;
  std::uint64_t result = 0;
};

struct Fiber {
  ucontext_t context;             // Where it starts.
  std::array<void*, 5> resume{};  // Where it goes on, once it has run.
  bool has_run = false;
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  void* sanitizer = nullptr;
  Wait wait = Wait::kTurn;
  Exchange exchange;
  // Addresses that stand for the orderings of its warp barriers, which alternate as the block's do.
  std::array<char, 2> arrivals{};
  unsigned warp_barriers = 0;
  std::array<char*, kWarpSize> partners{};
};

/// Completes the exchange that `first` waits in, if all of its lanes have come.
bool complete_exchange(std::span<Fiber> warp, const Fiber& first) {
  const Wait kind = first.wait;
  if (kind == Wait::kTurn || kind == Wait::kBarrier || kind == Wait::kNextBlock) return false;
  const unsigned mask = first.exchange.mask;
  unsigned present = 0;
  unsigned votes = 0;
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    if ((mask >> lane & 1) == 0 || warp[lane].wait == Wait::kNextBlock) continue;
    if (warp[lane].wait != kind || warp[lane].exchange.mask != mask) return false;
    present |= 1U << lane;
    votes |= warp[lane].exchange.value != 0 ? 1U << lane : 0;
  }
  const auto is_present = [present](unsigned lane) { return (present >> lane & 1) != 0; };
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    if (!is_present(lane)) continue;
    Fiber& fiber = warp[lane];
    fiber.wait = Wait::kTurn;
    if (kind == Wait::kBallot) {
      fiber.exchange.result = votes;
    } else if (kind == Wait::kShuffle) {
      if (!is_present(fiber.exchange.source_lane)) die("a shuffle read a lane that took no part");
      fiber.exchange.result = warp[fiber.exchange.source_lane].exchange.value;
    } else {
      for (unsigned other = 0; other < kWarpSize; ++other) {
        fiber.partners[other] =
            is_present(other) ? &warp[other].arrivals[warp[other].warp_barriers % 2] : nullptr;
      }
    }
  }
  return true;
}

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
  void run(Position first, unsigned block_stride, std::size_t shared_bytes,
           const std::function<void()>& thread);
  Position position() const { return position_; }
  void* shared_memory() const { return shared_.data(); }
  int barrier(bool predicate);
  std::uint64_t exchange(Wait kind, const Exchange& part);
  void warp_barrier(unsigned mask);

 private:
  static void fiber_main();
  void run_block();
  void run_warp(unsigned first);
  void start(Fiber& fiber);
  void switch_to(Fiber& from, Fiber& to);

  std::array<Fiber, kMaxThreads> fibers_;
  Fiber scheduler_;
  Fiber* previous_ = nullptr;
  const std::function<void()>* thread_ = nullptr;
  Position position_{};
  std::span<char> shared_;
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

/// A function of its own, as `__builtin_longjmp` demands.
[[gnu::noinline]] void jump_to(Fiber& fiber) {
  if (fiber.has_run) __builtin_longjmp(fiber.resume.data(), 1);
  setcontext(&fiber.context);
}

void Multiprocessor::switch_to(Fiber& from, Fiber& to) {
  previous_ = &from;
#if defined(HARNESS_THREAD_SANITIZER)
  __tsan_switch_to_fiber(to.sanitizer, __tsan_switch_to_fiber_no_sync);
#elif defined(HARNESS_ADDRESS_SANITIZER)
  __sanitizer_start_switch_fiber(&from.sanitizer, to.stack, to.stack_bytes);
#endif
  // Not swapcontext or longjmp, which AddressSanitizer intercepts to wipe the stack's red zones.
  // Nor getcontext, whose system call would be most of a shuffle's time.
  from.has_run = true;
  if (__builtin_setjmp(from.resume.data()) == 0) jump_to(to);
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
    fiber.wait = Wait::kNextBlock;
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
  fibers_[position_.thread].wait = Wait::kBarrier;
  switch_to(fibers_[position_.thread], scheduler_);
  acquire(token);
  return last_count_;
}

std::uint64_t Multiprocessor::exchange(Wait kind, const Exchange& part) {
  if ((part.mask >> position_.thread % kWarpSize & 1) == 0) die("a lane is not in its own mask");
  Fiber& fiber = fibers_[position_.thread];
  fiber.wait = kind;
  fiber.exchange = part;
  switch_to(fiber, scheduler_);
  return fiber.exchange.result;
}

void Multiprocessor::warp_barrier(unsigned mask) {
  Fiber& fiber = fibers_[position_.thread];
  release(&fiber.arrivals[++fiber.warp_barriers % 2]);
  exchange(Wait::kWarpBarrier, {.mask = mask});
  for (char* arrival : fiber.partners) {
    if (arrival != nullptr) acquire(arrival);
  }
}

/// Runs the warp from thread `first` on, until each lane has returned or waits for the block.
void Multiprocessor::run_warp(unsigned first) {
  const std::span warp(&fibers_[first], std::min(kWarpSize, position_.threads - first));
  for (Fiber& fiber : warp) fiber.wait = Wait::kTurn;
  for (bool goes_on = true; goes_on;) {
    for (position_.thread = first; position_.thread < first + warp.size(); ++position_.thread) {
      Fiber& fiber = fibers_[position_.thread];
      if (fiber.stack == nullptr) start(fiber);
      if (fiber.wait == Wait::kTurn) switch_to(scheduler_, fiber);
    }
    goes_on = false;
    for (const Fiber& fiber : warp) goes_on = complete_exchange(warp, fiber) || goes_on;
  }
  for (const Fiber& fiber : warp) {
    if (fiber.wait != Wait::kBarrier && fiber.wait != Wait::kNextBlock) {
      die("a lane skipped a shuffle, a vote or a warp's barrier");
    }
  }
}

void Multiprocessor::run_block() {
  std::ranges::fill(shared_, '\xCD');  // Fresh memory is not zero.
  release(&block_start_);
  for (unsigned finished = 0; finished < position_.threads; ++phase_) {
    for (unsigned first = 0; first < position_.threads; first += kWarpSize) run_warp(first);
    for (const Fiber& fiber : std::span(fibers_).first(position_.threads)) {
      finished += fiber.wait == Wait::kNextBlock ? 1 : 0;
    }
    if (finished != 0 && finished != position_.threads) die("a thread skipped a barrier");
    last_count_ = count_;
    count_ = 0;
  }
  acquire(&block_end_);
}

void Multiprocessor::run(Position first, unsigned block_stride, std::size_t shared_bytes,
                         const std::function<void()>& thread) {
  current = this;
  thread_ = &thread;
  std::vector<char> shared(shared_bytes);  // On the heap, where AddressSanitizer knows its end.
  shared_ = shared;
#ifdef HARNESS_THREAD_SANITIZER
  scheduler_.sanitizer = __tsan_get_current_fiber();
#endif
  for (position_ = first; position_.block < first.blocks; position_.block += block_stride) {
    if (!is_left_out(position_)) run_block();
  }
  current = nullptr;
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& thread) {
  static auto* multiprocessors = new std::array<Multiprocessor, 2>;
#ifdef HARNESS_THREAD_SANITIZER
  // Odd and even blocks are not ordered against each other, so races between blocks show too.
  if (blocks > 1) {
    std::thread odd(
        [&] { (*multiprocessors)[1].run({0, 1, threads, blocks}, 2, shared_bytes, thread); });
    (*multiprocessors)[0].run({0, 0, threads, blocks}, 2, shared_bytes, thread);
    odd.join();
    return;
  }
#endif
  (*multiprocessors)[0].run({0, 0, threads, blocks}, 1, shared_bytes, thread);
}

Position position() {
  if (current == nullptr) die("host code read a thread index");
  return current->position();
}

int barrier(bool predicate) { return current->barrier(predicate); }

std::uint64_t shuffle(unsigned mask, std::uint64_t value, unsigned source_lane) {
  return current->exchange(Wait::kShuffle, {mask, value, source_lane});
}

unsigned ballot(unsigned mask, bool predicate) {
  return static_cast<unsigned>(current->exchange(Wait::kBallot, {mask, predicate ? 1U : 0U}));
}

void warp_barrier(unsigned mask) { current->warp_barrier(mask); }

void* dynamic_shared_memory() { return current->shared_memory(); }

void die(const char* problem) {
  std::fprintf(stderr, "CUDA harness: %s\n", problem);
  std::abort();
}

}  // namespace harness
