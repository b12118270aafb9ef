#pragma once

// Python's arrays as views. Three kinds come in: NumPy arrays, Torch tensors and `DeviceArray`s.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>

#include "stepform/array.hpp"
#include "stepform/view.hpp"

namespace stepform::python {

namespace nb = nanobind;

enum class Kind : std::uint8_t { kNumpy, kTorch, kDeviceArray };

struct Operand {
  nb::object object;  ///< Keeps the memory alive.
  Kind kind = Kind::kNumpy;
  View view;
  /// The size of an element that has no `DType`; the view is then uint8, with strides in bytes.
  std::int64_t opaque_size = 0;
};

/// `str(object.name)`, for messages.
inline std::string attribute_text(nb::handle object, const char* name) {
  const nb::object value = object.attr(name);
  return nb::str(nb::handle(value)).c_str();
}

/// Anything that is not a tensor or a `DeviceArray` goes through `numpy.asarray`.
Operand any_input(nb::handle object);

/// Like `any_input`, but refuses elements that are not numbers or booleans.
Operand input(nb::handle object, const char* name);

/// An array that can be written in place.
Operand output(nb::handle object, const char* name);

/// A new array on a GPU. Other threads run meanwhile, since allocating may wait for the whole GPU,
/// whose queued work may need the GIL.
Array new_device_array(DType dtype, const Dims& shape, Device device);

/// A new dense array of the kind, and on the device, of `like`. An opaque one keeps its type.
Operand empty_like(const Operand& like, DType dtype, const Dims& shape);

/// `out` if it is given, else a new array.
inline Operand output_or_empty(nb::handle out, const Operand& like, DType dtype,
                               const Dims& shape) {
  return out.is_none() ? empty_like(like, dtype, shape) : output(out, "out");
}

/// The operand's device, with Torch's current stream for a tensor.
Context context_of(const Operand& operand);

/// Takes memory from `allocate(shape, dtype's name, device)`, which returns a new dense tensor.
/// None gives no allocator.
Allocator allocator_of(nb::handle allocate);

/// A NumPy array for host memory, the tensor's leading rows for memory from `allocator_of`, else a
/// `DeviceArray`. Nothing is copied.
nb::object to_python(const Array& array);

/// Runs `work`, and lets other Python threads run meanwhile unless it is over sooner than that
/// pays.
template <class Work>
void run_released(const Operand& result, const Work& work) {
  constexpr std::int64_t kBriefSize = 1 << 14;
  std::optional<nb::gil_scoped_release> released;
  if (result.view.device.is_cuda() || result.view.size() > kBriefSize) released.emplace();
  work();
}

}  // namespace stepform::python
