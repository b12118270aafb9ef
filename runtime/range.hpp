#pragma once

namespace stepform::runtime {

/// An NVTX range, for Nsight's timeline. It costs a few nanoseconds when no profiler is attached.
class Range {
 public:
  explicit Range(const char* name) { push(name); }
  ~Range() { pop(); }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;

 private:
  static void push(const char* name);
  static void pop();
};

}  // namespace stepform::runtime
