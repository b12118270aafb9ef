#pragma once

// What the CPU kernels assume of the caches.

#include <cstdint>

namespace stepform::kernels::cpu {

inline constexpr std::int64_t kCacheLine = 64;
/// An output this large will have left the cache before anyone reads it, so it is written past it.
inline constexpr std::int64_t kStreamedBytes = std::int64_t{16} << 20;

/// How far it is from `address` to the start of a cache line.
inline std::int64_t bytes_to_cache_line(const void* address) {
  return static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(address) % kCacheLine);
}

/// Requests the line `offset` bytes from `base`. It need not exist: a request never faults.
[[gnu::always_inline]] inline void prefetch_line(const void* base, std::int64_t offset) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + offset;
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// The same, for every line that holds one of `bytes` bytes.
[[gnu::always_inline]] inline void prefetch(const void* base, std::int64_t offset,
                                            std::int64_t bytes) {
  for (std::int64_t at = 0; at < bytes - 1; at += kCacheLine) prefetch_line(base, offset + at);
  prefetch_line(base, offset + bytes - 1);
}

}  // namespace stepform::kernels::cpu
