#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// A row-major array that owns its memory, on the host or a GPU. Copies share the memory.
///
/// One that stepform allocated on a GPU may be dropped while kernels that use it are still queued,
/// on any stream, and during a graph capture. See `release_memory`.
class STEPFORM_API Array {
 public:
  Array() = default;
  /// Allocates, and leaves the elements unset.
  Array(DType dtype, const Dims& shape, Device device = {});
  /// Takes over memory that holds `shape` elements.
  Array(std::shared_ptr<void> memory, DType dtype, const Dims& shape, Device device = {})
      : memory_(std::move(memory)), view_(memory_.get(), dtype, shape, device) {}

  const View& view() const { return view_; }
  const std::shared_ptr<void>& memory() const { return memory_; }
  const Dims& shape() const { return view_.shape; }
  template <class T>
  T* data() const {
    return static_cast<T*>(view_.mutable_data());
  }

 private:
  std::shared_ptr<void> memory_;
  View view_;
};

/// Makes an array on a GPU, for a caller that manages that memory itself. No queued work may still
/// use the memory. In turn, stepform waits for its own work before it drops or returns the array.
using Allocator = std::function<Array(DType, const Dims&, Device)>;

/// Copies a dense view to `device`, after the work queued on `stream`, and waits for the copy.
/// `stream` belongs to the source's GPU if it is on one, else to the destination's.
STEPFORM_API Array copy_to(const ConstView& source, Device device, void* stream = nullptr);

}  // namespace stepform
