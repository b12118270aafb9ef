#pragma once

#include <cstddef>
#include <functional>

namespace harness {

/// Runs `thread` once for each thread of each block, and returns when all are done. Each block
/// has `shared_bytes` of dynamic shared memory.
void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& thread);

[[noreturn]] void die(const char* problem);

}  // namespace harness
