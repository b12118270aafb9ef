#include <mutex>
#include <utility>
#include <vector>

#include "host/reader/uploader.hpp"
#include "runtime/gpu_memory.hpp"
#include "runtime/range.hpp"
#include "stepform/error.hpp"

namespace stepform::host {
namespace {

class PinnedPool {
 public:
  /// Never destroyed: at exit the CUDA runtime may be gone before this would be.
  static PinnedPool& instance() {
    static auto* pool = new PinnedPool;
    return *pool;
  }

  runtime::Handle take(Device device) {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return runtime::allocate_pinned(Uploader::kBufferBytes, device);
    runtime::Handle memory = std::move(idle_.back());
    idle_.pop_back();
    return memory;
  }

  void give_back(runtime::Handle memory) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kMaxIdle) idle_.push_back(std::move(memory));
  }

 private:
  static constexpr std::size_t kMaxIdle = 12;

  PinnedPool() { idle_.reserve(kMaxIdle); }

  std::mutex mutex_;
  std::vector<runtime::Handle> idle_;
};

}  // namespace

Uploader::Uploader(Device device) : device_(device), stream_(runtime::create_stream(device)) {}

Uploader::~Uploader() {
  try {
    runtime::synchronize(context());
  } catch (const CudaError&) {
    return;  // The buffers may still be in use, so they are dropped, not handed to someone else.
  }
  for (Slot& slot : slots_) {
    if (slot.memory) PinnedPool::instance().give_back(std::move(slot.memory));
  }
}

std::span<std::byte> Uploader::buffer() {
  Slot& slot = slots_[current_];
  if (!slot.memory) slot = {PinnedPool::instance().take(device_), runtime::create_event(device_)};
  runtime::wait_for_event(slot.uploaded.get(), device_);
  return {static_cast<std::byte*>(slot.memory.get()), kBufferBytes};
}

void Uploader::submit(void* destination, std::size_t bytes) {
  const runtime::Range range("stepform upload");
  const Slot& slot = slots_[current_];
  runtime::copy(destination, slot.memory.get(), bytes, context());
  runtime::record_event(slot.uploaded.get(), context());
  current_ = (current_ + 1) % slots_.size();
}

}  // namespace stepform::host
