#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "kernels/cpu/cache.hpp"

namespace stepform::kernels::cpu {

/// Writes bytes in order, past the cache, for a kernel whose own stores are unaligned or overlap.
///
/// The kernel fills a small buffer, and whole cache lines leave that. An ordinary store would first
/// read its line from memory, which halves the speed.
template <class Simd>
class StreamedOutput {
 public:
  /// Small enough that the processor fills one round while the last one is still leaving.
  static constexpr std::int64_t kRoom = 1536;

  explicit StreamedOutput(std::byte* y)
      : y_(y), first_((kCacheLine - bytes_to_cache_line(y)) % kCacheLine), held_(first_) {}
  StreamedOutput(const StreamedOutput&) = delete;
  StreamedOutput& operator=(const StreamedOutput&) = delete;

  ~StreamedOutput() {
    std::memcpy(y_, buffer_ + first_, held_ - first_);
    Simd::finish_streams();
  }

  /// Where the next `kRoom` bytes go.
  std::byte* room() { return buffer_ + held_; }

  void commit(std::int64_t bytes) {
    held_ += bytes;
    const std::int64_t lines = held_ - held_ % kCacheLine;
    if (lines == 0) return;
    std::int64_t at = 0;
    if (first_ != 0) {  // The rest of this line is someone else's.
      std::memcpy(y_, buffer_ + first_, kCacheLine - first_);
      y_ += kCacheLine - std::exchange(first_, 0);
      at = kCacheLine;
    }
    stream(buffer_ + at, lines - at, y_);
    y_ += lines - at;
    held_ -= lines;
    std::memcpy(buffer_, buffer_ + lines, kCacheLine);
  }

  void append(const std::byte* source, std::int64_t bytes) {
    for (std::int64_t at = 0; at < bytes; at += kRoom) {
      const std::int64_t part = std::min(kRoom, bytes - at);
      std::memcpy(room(), source + at, part);
      commit(part);
    }
  }

 private:
  static void stream(const std::byte* lines, std::int64_t bytes, std::byte* y) {
    Simd::run([=] {
      for (std::int64_t line = 0; line < bytes; line += kCacheLine) {
        for (std::int64_t at = 0; at < kCacheLine; at += Simd::kBytes) {
          Simd::Ints::load(lines + line + at).stream(y + line + at);
        }
      }
    });
  }

  std::byte* y_;
  // `buffer_[first_, held_)` goes to `y_`, and has its place in a cache line already.
  std::int64_t first_;
  std::int64_t held_;
  // Within one page: a store that straddles two waits for those before it, which halves the speed.
  alignas(2048) std::byte buffer_[kRoom + 2 * kCacheLine];
  static_assert(sizeof(buffer_) <= 2048);
};

}  // namespace stepform::kernels::cpu
