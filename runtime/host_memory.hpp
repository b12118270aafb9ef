#pragma once

#include <cstddef>
#include <memory>

namespace stepform::runtime {

/// Host memory aligned to a cache line. Large blocks ask for huge pages, which fault in about four
/// times as fast as small ones and spare random reads most TLB misses.
std::shared_ptr<void> allocate_host(std::size_t bytes);

/// Host memory that grows by remapping its pages, so its contents are never copied.
class GrowingBuffer {
 public:
  GrowingBuffer() = default;
  GrowingBuffer(const GrowingBuffer&) = delete;
  GrowingBuffer& operator=(const GrowingBuffer&) = delete;
  ~GrowingBuffer();

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  void reserve(std::size_t bytes);
  /// Hands over the first `bytes`, and frees the rest.
  std::shared_ptr<void> release(std::size_t bytes);

 private:
  void resize(std::size_t bytes);

  void* data_ = nullptr;
  std::size_t capacity_ = 0;
};

}  // namespace stepform::runtime
