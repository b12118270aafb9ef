#pragma once

// Registers the ops with Torch when this library loads.

#include <memory>
#include <string>

#include "bindings/torch/shim.hpp"

namespace stepform::libtorch {

/// Whether a CUDA graph can hold an op. It cannot hold one that waits for the GPU.
enum class Capture : bool { kUnsafe, kSafe };

/// `torch.ops.stepform`, for as long as this lives.
class Library {
 public:
  Library();

  /// One kernel serves the CPU and CUDA, and picks the back end from its tensors.
  ///
  /// Before 2.10, Torch cannot hand a list to a kernel. There the kernel of an op that takes one is
  /// registered as `_packed_NAME`, and torch_ops.py passes it each list in a tensor. The op keeps
  /// its schema, so graphs and saved modules are the same on every Torch.
  void define(const std::string& schema, BoxedKernel kernel, Capture capture = Capture::kSafe);

 private:
  struct Close {
    void operator()(LibraryHandle handle) const { shim().close.unchecked(handle); }
  };

  std::unique_ptr<LibraryObject, Close> schemas_;
  std::unique_ptr<LibraryObject, Close> kernels_;
};

/// In ops.cpp.
void define_ops(Library& library);

}  // namespace stepform::libtorch
