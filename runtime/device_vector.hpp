#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "runtime/gpu_memory.hpp"

namespace stepform::runtime {

/// Scratch memory on a GPU, which is allocated, copied and freed in the order of one stream.
template <class T>
class DeviceVector {
 public:
  DeviceVector(std::size_t size, const Context& context)
      : size_(size),
        context_(context),
        memory_(allocate_scratch(std::max<std::size_t>(size, 1) * sizeof(T), context)) {}

  DeviceVector(const std::vector<T>& values, const Context& context)
      : DeviceVector(values.size(), context) {
    copy(data(), values.data(), size_ * sizeof(T), context_);
  }

  T* data() const { return static_cast<T*>(memory_.get()); }

  /// Waits for the stream.
  std::vector<T> download() const {
    std::vector<T> values(size_);
    copy(values.data(), data(), size_ * sizeof(T), context_);
    runtime::synchronize(context_);
    return values;
  }

 private:
  std::size_t size_;
  Context context_;
  Handle memory_;
};

}  // namespace stepform::runtime
