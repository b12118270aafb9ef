#pragma once

#include <functional>

namespace harness {

/// Runs `thread` once for each thread of each block, and returns when all are done.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

[[noreturn]] void die(const char* problem);

}  // namespace harness
