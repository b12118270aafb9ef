#pragma once

#include <memory>
#include <utility>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// A row-major array that owns its memory, on the host or a GPU. Copies share the memory.
class STEPFORM_API Array {
 public:
  Array() = default;
  /// Allocates, and leaves the elements unset.
  Array(DType dtype, const Dims& shape, Device device = {});
  /// Takes over memory that holds `shape` elements.
  Array(std::shared_ptr<void> memory, DType dtype, const Dims& shape, Device device = {})
      : memory_(std::move(memory)), view_(memory_.get(), dtype, shape, device) {}

  const View& view() const { return view_; }
  const Dims& shape() const { return view_.shape; }
  template <class T>
  T* data() const {
    return static_cast<T*>(view_.mutable_data());
  }

 private:
  std::shared_ptr<void> memory_;
  View view_;
};

/// Copies a dense view to `device`, after the work queued on `stream`, and waits for the copy.
/// `stream` belongs to the source's GPU if it is on one, else to the destination's.
STEPFORM_API Array copy_to(const ConstView& source, Device device, void* stream = nullptr);

}  // namespace stepform
