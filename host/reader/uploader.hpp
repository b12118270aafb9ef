#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "runtime/gpu.hpp"
#include "stepform/context.hpp"

namespace stepform::host {

/// Copies to a GPU through a ring of pinned buffers, on a stream of its own, so that the host fills
/// one buffer while the others are on their way. An event guards each against early reuse.
///
/// Pinning costs milliseconds, so buffers come from a pool that lasts as long as the process.
class Uploader {
 public:
  static constexpr std::size_t kBufferBytes = std::size_t{4} << 20;

  explicit Uploader(Device device);
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader();

  /// The buffer to fill next. Waits until its last upload has left it.
  std::span<std::byte> buffer();
  /// Queues the copy of that buffer's first `bytes`, and moves on to the next buffer.
  void submit(void* destination, std::size_t bytes);

  /// The device, and the stream that the copies are queued on.
  Context context() const { return {device_, stream_.get()}; }

 private:
  struct Slot {
    runtime::Handle memory;
    runtime::Handle uploaded;
  };

  Device device_;
  runtime::Handle stream_;
  std::array<Slot, 3> slots_;
  std::size_t current_ = 0;
};

}  // namespace stepform::host
