// An array's owner cannot know which streams still use it: the caller's own kernels and graphs read
// it too. Every way to wait for all of them (cudaFree, cudaDeviceSynchronize, cuCtxRecordEvent)
// breaks a graph capture, and a garbage collector drops arrays whenever it likes. So a dropped
// array is only put on a list, and the wait falls to a later allocation, which no capture may hold
// anyway.

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/device_guard.cuh"
#include "runtime/gpu_memory.hpp"

namespace stepform::runtime {
namespace {

constexpr std::size_t kMostGpus = 64;
/// A block counts as at least this much, which bounds the number of small ones on the list.
constexpr std::size_t kLeastCountedBytes = std::size_t{16} << 10;
/// Scratch that stays mapped between calls, since mapping it again takes milliseconds.
constexpr std::uint64_t kKeptScratchBytes = std::uint64_t{256} << 20;

struct Block {
  std::size_t bytes;
  bool is_pinned;
  void* memory = nullptr;
  Block* next = nullptr;

  std::size_t counted_bytes() const { return std::max(bytes, kLeastCountedBytes); }
};

/// Blocks with no owner, which queued work may still use. It takes no lock, so that a forked child
/// can drop its arrays.
class Retired {
 public:
  void add(Block* block) noexcept {
    count(*block, 1);
    block->next = newest_;
    while (!newest_.compare_exchange_weak(block->next, block)) {
    }
  }

  bool is_full() const { return counted_bytes_ >= static_cast<std::int64_t>(kMostRetiredBytes); }
  std::size_t device_bytes() const { return device_bytes_; }

  /// Waits for the current device, and frees the blocks that were retired before the wait.
  void free_all() {
    Block* rest = newest_.exchange(nullptr);
    const cudaError_t waited = cudaDeviceSynchronize();
    while (rest != nullptr) {
      Block* block = std::exchange(rest, rest->next);
      count(*block, -1);
      if (waited != cudaSuccess) {
        add(block);
        continue;
      }
      forget(block->is_pinned ? cudaFreeHost(block->memory) : cudaFree(block->memory));
      delete block;
    }
    check(waited, "waiting for the GPU, to free memory");
  }

 private:
  void count(const Block& block, std::int64_t sign) noexcept {
    counted_bytes_ += sign * static_cast<std::int64_t>(block.counted_bytes());
    if (!block.is_pinned) device_bytes_ += sign * static_cast<std::int64_t>(block.bytes);
  }

  std::atomic<Block*> newest_{nullptr};
  std::atomic<std::int64_t> counted_bytes_{0};
  std::atomic<std::int64_t> device_bytes_{0};
};

/// What a GPU holds for stepform. It has no destructor: arrays may be dropped during exit.
struct GpuMemory {
  Retired retired;
  std::once_flag pool_made;
  std::atomic<cudaMemPool_t> scratch_pool{nullptr};
};

GpuMemory& memory_of(Device device) {
  static std::array<GpuMemory, kMostGpus> gpus;
  return gpus.at(device.cuda_index);
}

/// A pool of its own, as the default one's settings belong to the application. Null on a GPU
/// that has no pools, as some virtual ones do not.
cudaMemPool_t scratch_pool(Device device) {
  GpuMemory& gpu = memory_of(device);
  std::call_once(gpu.pool_made, [&] {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device.cuda_index;
    cudaMemPool_t pool = nullptr;
    if (const cudaError_t status = cudaMemPoolCreate(&pool, &properties); status != cudaSuccess) {
      return forget(status);
    }
    std::uint64_t kept = kKeptScratchBytes;
    forget(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
    gpu.scratch_pool = pool;
  });
  return gpu.scratch_pool;
}

/// Runs `attempt`, which allocates, and again after freeing all it can if there was no room.
template <class Attempt>
void with_room(std::size_t bytes, Device device, const Attempt& attempt) {
  cudaError_t status = attempt();
  if (status == cudaErrorMemoryAllocation) {
    forget(status);
    runtime::release_memory(device);
    status = attempt();
  }
  if (status == cudaSuccess) return;
  check(status, ("allocating " + std::to_string(bytes) + " bytes").c_str());
}

Handle allocate_block(std::size_t bytes, bool is_pinned, Device device) {
  const DeviceGuard guard(device);
  Retired& retired = memory_of(device).retired;
  if (retired.is_full()) retired.free_all();
  auto block = std::make_unique<Block>(Block{bytes, is_pinned});
  with_room(bytes, device, [&] {
    return is_pinned ? cudaHostAlloc(&block->memory, bytes, cudaHostAllocPortable)
                     : cudaMalloc(&block->memory, bytes);
  });
  Block* owned = block.release();
  return {owned->memory, [&retired, owned](void*) { retired.add(owned); }};
}

}  // namespace

Handle allocate(std::size_t bytes, Device device) { return allocate_block(bytes, false, device); }

Handle allocate_pinned(std::size_t bytes, Device device) {
  return allocate_block(bytes, true, device);
}

Handle allocate_scratch(std::size_t bytes, const Context& context) {
  const DeviceGuard guard(context.device);
  cudaMemPool_t pool = scratch_pool(context.device);
  if (pool == nullptr) return allocate(bytes, context.device);
  cudaStream_t stream = stream_of(context);
  void* memory = nullptr;
  with_room(bytes, context.device,
            [&] { return cudaMallocFromPoolAsync(&memory, bytes, pool, stream); });
  return own(memory, context.device,
             [stream](void* owned) { return cudaFreeAsync(owned, stream); });
}

void release_memory(Device device) {
  const DeviceGuard guard(device);
  GpuMemory& gpu = memory_of(device);
  gpu.retired.free_all();
  if (cudaMemPool_t pool = gpu.scratch_pool) check(cudaMemPoolTrimTo(pool, 0), "freeing memory");
}

std::size_t free_bytes(Device device) {
  const DeviceGuard guard(device);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return free + memory_of(device).retired.device_bytes();
}

}  // namespace stepform::runtime
