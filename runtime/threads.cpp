#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/threads.hpp"

namespace stepform::runtime {
namespace {

constexpr long kMaxThreads = 1024;

class Job {
 public:
  Job(int64_t count, const std::function<void(int64_t, int)>& task) : count_(count), task_(task) {}

  void work(int worker) noexcept {
    try {
      for (int64_t index = next_++; index < count_; index = next_++) task_(index, worker);
    } catch (...) {
      next_ = count_;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int64_t count_;
  const std::function<void(int64_t, int)>& task_;
  std::atomic<int64_t> next_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

/// Threads that sleep between jobs. A pool is never destroyed: they end with the process.
class Pool {
 public:
  void run(Job& job, int helpers) {
    if (!offer(job, helpers)) return job.work(0);
    job.work(0);
    std::unique_lock lock(mutex_);
    seats_ = 0;  // A helper that has not woken yet is no longer waited for.
    finished_.wait(lock, [&] { return working_ == 0; });
    job_ = nullptr;
  }

 private:
  bool offer(Job& job, int helpers) {
    const std::scoped_lock lock(mutex_);
    if (job_ != nullptr) return false;
    try {
      for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      helpers = threads_;  // At the process's thread limit, the job runs on those that exist.
    }
    job_ = &job;
    seats_ = helpers;
    for (int seat = 0; seat < helpers; ++seat) offered_.notify_one();
    return true;
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      offered_.wait(lock, [&] { return seats_ > 0; });
      const int worker = seats_--;
      Job& job = *job_;
      ++working_;
      lock.unlock();
      job.work(worker);
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  Job* job_ = nullptr;
  int threads_ = 0;
  int seats_ = 0;
  int working_ = 0;
};

std::atomic<Pool*> process_pool{nullptr};

// A forked child has none of the pool's threads, and its mutex may be held: it starts a new one.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { process_pool = nullptr; });

Pool& pool() {
  Pool* current = process_pool;
  if (current != nullptr) return *current;
  auto* fresh = new Pool;
  if (process_pool.compare_exchange_strong(current, fresh)) return *fresh;
  delete fresh;
  return *current;
}

int threads_from_environment() noexcept {
  for (const char* name : {"STEPFORM_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* text = std::getenv(name);
    const long threads = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
    if (threads > 0) return static_cast<int>(std::min(threads, kMaxThreads));
  }
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::clamp<long>(std::thread::hardware_concurrency(), 1, kMaxThreads));
}

std::atomic<int> configured_threads{threads_from_environment()};

}  // namespace

int default_threads() { return configured_threads.load(std::memory_order_relaxed); }

void set_default_threads(int threads) {
  configured_threads = static_cast<int>(std::min<long>(threads, kMaxThreads));
}

void run_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& task) {
  Job job(count, task);
  const auto helpers = static_cast<int>(std::min<int64_t>({count, threads, kMaxThreads}) - 1);
  if (helpers > 0) {
    pool().run(job, helpers);
  } else {
    job.work(0);
  }
  job.rethrow();
}

}  // namespace stepform::runtime
