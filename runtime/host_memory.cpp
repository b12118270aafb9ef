#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "runtime/host_memory.hpp"

namespace stepform::runtime {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kLargeBlock = 2 * kHugePage;
constexpr std::align_val_t kCacheLine{64};

}  // namespace

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  if (bytes < kLargeBlock) {
    return {::operator new(bytes, kCacheLine),
            [](void* memory) { ::operator delete(memory, kCacheLine); }};
  }
  GrowingBuffer buffer;
  buffer.reserve(bytes);
  return buffer.release(bytes);
}

GrowingBuffer::~GrowingBuffer() {
  if (data_ != nullptr) munmap(data_, capacity_);
}

void GrowingBuffer::reserve(std::size_t bytes) {
  if (bytes > capacity_) resize(std::max(bytes, capacity_ + capacity_ / 2));
}

void GrowingBuffer::resize(std::size_t bytes) {
  bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
  void* data = data_ == nullptr ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                : mremap(data_, capacity_, bytes, MREMAP_MAYMOVE);
  if (data == MAP_FAILED) throw std::bad_alloc();
  if (bytes >= kLargeBlock) madvise(data, bytes, MADV_HUGEPAGE);  // Only advice: it may fail.
  data_ = data;
  capacity_ = bytes;
}

std::shared_ptr<void> GrowingBuffer::release(std::size_t bytes) {
  if (bytes < kHugePage / 8) {  // A process may hold only some 65,000 mappings.
    std::shared_ptr<void> small = allocate_host(bytes);
    if (bytes > 0) std::memcpy(small.get(), data_, bytes);
    return small;
  }
  resize(bytes);
  return {std::exchange(data_, nullptr),
          [size = std::exchange(capacity_, 0)](void* memory) { munmap(memory, size); }};
}

}  // namespace stepform::runtime
