// Two emulated GPUs, as unhelpful as CUDA allows.
//
// Queued work runs only when something waits for it, which freeing memory does not, so a missing
// wait or event gives a wrong result. Under AddressSanitizer device memory is poisoned except while
// its own GPU runs, so the host cannot touch it, nor a kernel on the other GPU.
//
// The environment can make it a worse machine:
//   HARNESS_DRIVER=12040      the driver supports only CUDA 12.4; with 0 there is none
//   HARNESS_NO_CODE_FOR=01    the build has no code for these GPUs
//   HARNESS_NO_POOLS_ON=01    these GPUs have no stream-ordered memory
//   HARNESS_NEEDS_GIL=1       queued work needs Python's GIL, as JAX's callbacks do

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <vector>

#include "tests/harness/grid.hpp"

using Work = std::function<void()>;

struct CUgraph_st {
  std::vector<Work> nodes;
  bool is_spoiled = false;
};

struct CUstream_st {
  int device = 0;
  std::deque<Work> queue{};
  std::uint64_t done = 0;
  std::optional<CUgraph_st> capture{};
};

struct CUmemPool_st {
  int device = 0;
};

struct CUevent_st {
  int device = 0;
  cudaStream_t stream = nullptr;
  std::uint64_t after = 0;
};

namespace {

constexpr int kDevices = 2;
constexpr int kPinned = -1;
constexpr int kPageable = -2;
constexpr int kEveryDevice = -3;
constexpr std::align_val_t kAlignment{256};

struct Allocation {
  std::size_t bytes;
  int device;
};

struct State {
  std::recursive_mutex mutex;
  std::map<const char*, Allocation> allocations;
  std::size_t capacity = std::size_t{8} << 30;
  std::array<CUmemPool_st, kDevices> pools{{{0}, {1}}};
  std::array<CUstream_st, kDevices> default_streams{{{0}, {1}}};
  std::set<cudaStream_t> streams{default_streams.data(), &default_streams[1]};
  harness::Usage usage;
  harness::KernelRunner runner;
};

State& state() {
  static auto* instance = new State;
  return *instance;
}

thread_local int current_device = 0;
/// A device's default stream stands for its context. A new thread has none, and reports device 0.
thread_local cudaStream_t current_context = nullptr;
thread_local std::array<int, kDevices> selection_counts{};
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

bool is_listed(const char* variable, int device) {
  const char* devices = std::getenv(variable);
  return devices != nullptr && std::strchr(devices, '0' + device) != nullptr;
}

bool has_code() { return !is_listed("HARNESS_NO_CODE_FOR", current_device); }

int driver_version() {
  const char* version = std::getenv("HARNESS_DRIVER");
  return version == nullptr ? CUDART_VERSION : static_cast<int>(std::strtol(version, nullptr, 10));
}

int get_context(void** context) {
  *context = current_context;
  return 0;
}

int set_context(void* context) {
  current_context = static_cast<cudaStream_t>(context);
  current_device = context == nullptr ? 0 : current_context->device;
  return 0;
}

auto lock() { return std::scoped_lock(state().mutex); }

cudaStream_t resolve(cudaStream_t stream) {
  return stream == nullptr ? &state().default_streams.at(current_device) : stream;
}

/// For a call that no capture survives. Returns whether there was one.
bool spoils_captures() {
  bool found = false;
  for (cudaStream_t stream : state().streams) {
    if (stream->capture) found = stream->capture->is_spoiled = true;
  }
  return found;
}

/// For a call that CUDA terms potentially unsafe, which only a relaxed thread may make in a
/// capture.
bool is_prohibited() { return capture_mode != cudaStreamCaptureModeRelaxed && spoils_captures(); }

std::size_t free_bytes(int device) {
  std::size_t free = state().capacity;
  for (const auto& [base, allocation] : state().allocations) {
    if (allocation.device == device) free -= std::min(free, allocation.bytes);
  }
  return free;
}

/// Where a range lives. One that runs off the end of its allocation is fatal.
int home_of(const void* memory, std::size_t bytes) {
  const auto* first = static_cast<const char*>(memory);
  auto found = state().allocations.upper_bound(first);
  if (found == state().allocations.begin()) return kPageable;
  const auto& [base, allocation] = *--found;
  if (first >= base + allocation.bytes) return kPageable;
  if (first + bytes > base + allocation.bytes) harness::die("a copy runs past its allocation");
  return allocation.device;
}

void with_access(int device, const Work& work) {
  const auto matches = [device](const Allocation& allocation) {
    return allocation.device >= 0 && (device == kEveryDevice || allocation.device == device);
  };
  for (const auto& [base, allocation] : state().allocations) {
    if (matches(allocation)) ASAN_UNPOISON_MEMORY_REGION(base, allocation.bytes);
  }
  work();
  for (const auto& [base, allocation] : state().allocations) {
    if (matches(allocation)) ASAN_POISON_MEMORY_REGION(base, allocation.bytes);
  }
}

void refuse_to_deadlock() {
  if (std::getenv("HARNESS_NEEDS_GIL") == nullptr) return;
  const auto holds_gil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  if (holds_gil != nullptr && holds_gil() != 0) harness::die("waiting for the GPU with the GIL");
}

void run_until(cudaStream_t stream, std::uint64_t count) {
  refuse_to_deadlock();
  for (; stream->done < count && !stream->queue.empty(); ++stream->done) {
    stream->queue.front()();
    stream->queue.pop_front();
  }
}

void drain(cudaStream_t stream) { run_until(stream, UINT64_MAX); }

void drain_device(int device) {
  for (cudaStream_t stream : state().streams) {
    if (device == kEveryDevice || stream->device == device) drain(stream);
  }
}

cudaError_t enqueue(cudaStream_t stream, int access, Work work) {
  stream = resolve(stream);
  if (!state().streams.contains(stream) || stream->device != current_device) {
    return cudaErrorInvalidResourceHandle;
  }
  Work guarded = [access, work = std::move(work)] { with_access(access, work); };
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(guarded));
  } else {
    stream->queue.push_back(std::move(guarded));
  }
  return cudaSuccess;
}

cudaError_t allocate(void** memory, std::size_t bytes, int device) {
  const auto held = lock();
  if (is_prohibited()) return cudaErrorStreamCaptureUnsupported;
  if (bytes > free_bytes(device)) return cudaErrorMemoryAllocation;
  ++state().usage.allocations;
  state().usage.allocated_bytes += static_cast<std::int64_t>(bytes);
  *memory = ::operator new(bytes, kAlignment);
  std::memset(*memory, 0xCD, bytes);  // Fresh memory is not zero.
  if (device >= 0) ASAN_POISON_MEMORY_REGION(*memory, bytes);
  state().allocations[static_cast<const char*>(*memory)] = {bytes, device};
  return cudaSuccess;
}

void deallocate(void* memory, bool pinned) {
  const auto found = state().allocations.find(static_cast<const char*>(memory));
  if (found == state().allocations.end() || (found->second.device == kPinned) != pinned) {
    harness::die("freeing memory that the matching call did not allocate");
  }
  ASAN_UNPOISON_MEMORY_REGION(memory, found->second.bytes);
  state().allocations.erase(found);
  ::operator delete(memory, kAlignment);
}

void count_copy(std::size_t bytes) {
  ++state().usage.copies;
  state().usage.copied_bytes += static_cast<std::int64_t>(bytes);
}

void run_kernel(const Work& kernel) {
  if (!state().runner) return kernel();
  std::map<const char*, std::size_t> memory;
  for (const auto& [base, allocation] : state().allocations) {
    if (allocation.device >= 0) memory[base] = allocation.bytes;
  }
  state().runner(memory, kernel);
}

cudaError_t free_now(void* memory, bool pinned) {
  const auto held = lock();
  if (is_prohibited()) return cudaErrorStreamCaptureUnsupported;
  deallocate(memory, pinned);
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when capturing";
    default: return "invalid argument";
  }
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_version();
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, void (* /*kernel*/)()) {
  return has_code() ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (driver_version() / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"CPU harness", 9, 0};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  ++selection_counts.at(device);
  set_context(&state().default_streams.at(device));
  return cudaSuccess;
}

int harness::selections(int device) { return selection_counts.at(device); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
  *function = nullptr;
  if (std::strcmp(name, "cuCtxGetCurrent") == 0) *function = reinterpret_cast<void*>(get_context);
  if (std::strcmp(name, "cuCtxSetCurrent") == 0) *function = reinterpret_cast<void*>(set_context);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const auto held = lock();
  if (spoils_captures()) return cudaErrorStreamCaptureUnsupported;
  ++state().usage.waits;
  drain_device(current_device);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return allocate(memory, bytes, current_device);
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return allocate(memory, bytes, kPinned);
}

cudaError_t cudaFree(void* memory) { return free_now(memory, false); }

cudaError_t cudaFreeHost(void* memory) { return free_now(memory, true); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (is_listed("HARNESS_NO_POOLS_ON", properties->location.id)) return cudaErrorNotSupported;
  *pool = &state().pools.at(properties->location.id);
  return cudaSuccess;
}

// A pool here keeps nothing, so that AddressSanitizer sees each use after a free.
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, std::size_t /*kept_bytes*/) {
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t /*stream*/) {
  return allocate(memory, bytes, pool->device);
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const auto held = lock();
  if (is_prohibited() || resolve(stream)->capture) return cudaErrorStreamCaptureUnsupported;
  return enqueue(stream, current_device, [memory] { deallocate(memory, false); });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const auto held = lock();
  *free = free_bytes(current_device);
  *total = state().capacity;
  return cudaSuccess;
}

std::size_t harness::exchange_capacity(std::size_t bytes) {
  const auto held = lock();
  return std::exchange(state().capacity, bytes);
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  const auto held = lock();
  count_copy(bytes);
  const int to = home_of(destination, bytes);
  if (home_of(source, bytes) == kPageable) {
    // Pageable memory is read before the call returns; pinned memory only when the copy runs.
    const auto* first = static_cast<const char*>(source);
    return enqueue(stream, kEveryDevice, [=, staged = std::vector(first, first + bytes)] {
      std::memcpy(destination, staged.data(), bytes);
    });
  }
  if (to == kPageable && (resolve(stream)->capture || is_prohibited()))
    return cudaErrorStreamCaptureUnsupported;
  return enqueue(stream, kEveryDevice, [=] { std::memcpy(destination, source, bytes); });
}

cudaError_t cudaMemsetAsync(void* destination, int value, std::size_t bytes, cudaStream_t stream) {
  const auto held = lock();
  if (home_of(destination, bytes) != current_device) return cudaErrorInvalidValue;
  count_copy(bytes);
  return enqueue(stream, current_device, [=] { std::memset(destination, value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const auto held = lock();
  *stream = *state().streams.insert(new CUstream_st{current_device}).first;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto held = lock();
  drain(stream);
  state().streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = lock();
  if (resolve(stream)->capture ? spoils_captures() : is_prohibited()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  ++state().usage.waits;
  drain(resolve(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto held = lock();
  return enqueue(stream, current_device, [recorded = *event] {
    if (state().streams.contains(recorded.stream)) run_until(recorded.stream, recorded.after);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{current_device};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = lock();
  stream = resolve(stream);
  if (stream->device != event->device) return cudaErrorInvalidResourceHandle;
  event->stream = stream;
  event->after = stream->done + stream->queue.size();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = lock();
  if (is_prohibited()) return cudaErrorStreamCaptureUnsupported;
  // CUDA would make a context on the current device, even if the event is another's.
  if (event->device != current_device) return cudaErrorInvalidResourceHandle;
  ++state().usage.waits;
  if (state().streams.contains(event->stream)) run_until(event->stream, event->after);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto held = lock();
  if (stream == nullptr) return cudaErrorStreamCaptureUnsupported;
  stream->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = lock();
  if (!stream->capture) return cudaErrorInvalidValue;
  *graph = stream->capture->is_spoiled ? nullptr : new CUgraph_st(*stream->capture);
  stream->capture.reset();
  return *graph == nullptr ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, std::size_t* count) {
  *count = graph->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto held = lock();
  for (const Work& node : executable->nodes) resolve(stream)->queue.push_back(node);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(executable);
}

cudaError_t harness::launch(const cudaLaunchConfig_t& config, std::size_t parameter_bytes,
                            std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const std::size_t shared = config.dynamicSmemBytes;
  if (grid.x < 1 || grid.x > 0x7FFFFFFFU || block.x < 1 || block.x > 1024 ||
      shared > std::size_t{48} << 10 || parameter_bytes > 4096) {
    return cudaErrorInvalidConfiguration;
  }
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1) {
    return cudaErrorInvalidConfiguration;  // Valid CUDA, but not emulated.
  }
  if (!has_code()) return cudaErrorNoKernelImageForDevice;
  const auto held = lock();
  ++state().usage.launches;
  return enqueue(config.stream, current_device, [=, thread = std::move(thread)] {
    run_kernel([&] { run_grid(grid.x, block.x, shared, thread); });
  });
}

cudaError_t harness::launch_each(cudaStream_t stream, std::int64_t count,
                                 std::size_t parameter_bytes,
                                 std::function<void(std::int64_t)> body) {
  // Two blocks, so that ThreadSanitizer sees a race between neighbouring indices.
  return launch({2, 1, 0, stream}, parameter_bytes, [count, body = std::move(body)] {
    for (std::int64_t index = position().block; index < count; index += 2) body(index);
  });
}

harness::Usage harness::take_usage() {
  const auto held = lock();
  return std::exchange(state().usage, {});
}

void harness::run_kernels_with(KernelRunner runner) {
  const auto held = lock();
  state().runner = std::move(runner);
}
