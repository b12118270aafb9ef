// `DeviceArray`, and its exchange with other libraries through DLPack.
//
// All work on a DeviceArray is queued on its GPU's legacy default stream, so that is the stream on
// stepform's side of each handshake.

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"
#include "runtime/gpu.hpp"
#include "stepform/error.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using DlDevice = std::pair<int, int>;
using Loan = nb::ndarray<nb::ro>;

constexpr int kDTypeCount = static_cast<int>(DType::kFloat64) + 1;
// What DLPack's `stream` means below the handles of real streams. 0 is forbidden, as ambiguous.
constexpr std::intptr_t kNoHandshake = -1;
constexpr std::intptr_t kLegacyDefaultStream = 1;
constexpr std::intptr_t kPerThreadStream = 2;

nb::tuple shape_of(const Array& array) {
  return nb::tuple(nb::cast(std::vector<std::int64_t>(array.shape().begin(), array.shape().end())));
}

nb::dict cuda_array_interface(const Array& array) {
  {
    const nb::gil_scoped_release released;
    synchronize({array.view().device});  // Version 2 of the protocol has no way to name a stream.
  }
  const auto address = reinterpret_cast<std::uintptr_t>(array.view().data);
  nb::dict interface;
  interface["version"] = 2;
  interface["shape"] = shape_of(array);
  interface["typestr"] =
      nb::module_::import_("numpy").attr("dtype")(to_string(array.view().dtype)).attr("str");
  interface["data"] = nb::make_tuple(array.view().size() == 0 ? 0 : address, false);
  return interface;
}

nb::object copy_released(const ConstView& source, Device device) {
  Array result;
  {
    const nb::gil_scoped_release released;
    result = copy_to(source, device);
  }
  return to_python(result);
}

Array rows_of(const Array& array, std::int64_t first, std::int64_t stop) {
  const View& view = array.view();
  if (view.rank() == 0 || first < 0 || first > stop || stop > view.shape[0]) {
    throw nb::index_error("the array does not have those rows");
  }
  Dims shape = view.shape;
  shape[0] = stop - first;
  std::byte* start = array.data<std::byte>() + first * view.strides[0] * size_of(view.dtype);
  return {std::shared_ptr<void>(array.memory(), start), view.dtype, shape, view.device};
}

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using enum nb::dlpack::dtype_code;
  constexpr std::array<nb::dlpack::dtype_code, kDTypeCount> kCodes{
      Bool, UInt, Int, UInt, Int, UInt, Int, UInt, Int, Float, Bfloat, Float, Float};
  return {static_cast<std::uint8_t>(kCodes.at(static_cast<std::size_t>(dtype))),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DlDevice dlpack_device(const Array& array) {
  return {nb::device::cuda::value, array.view().device.cuda_index};
}

/// The deleter of another library's memory. That library may reuse it at once, on a stream of its
/// own, and DLPack cannot tell it to wait. So stepform waits for its kernels first, and for the
/// whole GPU if it has passed the memory on to a library whose streams it does not know.
struct GiveBack {
  Loan loan;
  bool was_passed_on = false;

  void operator()(void* /*memory*/) const {
    const nb::gil_scoped_acquire held;
    const nb::gil_scoped_release released;  // The owner's queued work may need the GIL.
    const Device device = Device::cuda(loan.device_id());
    try {
      was_passed_on ? release_memory(device) : synchronize({device});
    } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch)
      // A failed GPU runs nothing more, and the next call reports it.
    }
  }
};

/// A capsule of the kind without a version, which every consumer must take.
nb::object lend(nb::object owner, std::optional<std::intptr_t> stream, nb::handle /*max_version*/,
                std::optional<DlDevice> device, std::optional<bool> copy) {
  const View view = nb::cast<const Array&>(owner).view();
  const DlDevice own = dlpack_device(nb::cast<const Array&>(owner));
  if (device && *device != own) {
    if (device->first != nb::device::cpu::value || copy == false) {
      throw nb::buffer_error("a DeviceArray is lent on its own GPU, or as a copy on the host");
    }
    return copy_released(view, Device::cpu()).attr("__dlpack__")();
  }
  if (stream && (*stream == 0 || *stream < kNoHandshake)) {
    throw ArgumentError("stream must be None, -1, 1, 2 or the handle of a CUDA stream, not " +
                        std::to_string(*stream));
  }
  if (copy == true) owner = copy_released(view, view.device);
  if (auto* borrowed = std::get_deleter<GiveBack>(nb::cast<const Array&>(owner).memory()))
    borrowed->was_passed_on = true;
  // Both default streams wait for the legacy one by themselves.
  if (stream && *stream > kPerThreadStream) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    runtime::order_after({view.device, reinterpret_cast<void*>(*stream)}, nullptr);
  }
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  return nb::cast(nb::ndarray<>(nb::cast<const Array&>(owner).data<void>(), shape.size(),
                                shape.data(), owner, view.strides.begin(), dlpack_dtype(view.dtype),
                                own.first, own.second));
}

/// None for an array that the kernels cannot take as it is.
std::optional<Array> borrow(const Loan& loan) {
  if (loan.device_type() != nb::device::cuda::value || loan.ndim() > kMaxRank) return {};
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (loan.dtype() != dlpack_dtype(dtype)) continue;
    ConstView view(loan.data(), dtype, Dims(loan.shape_ptr(), loan.shape_ptr() + loan.ndim()));
    view.strides = Dims(loan.stride_ptr(), loan.stride_ptr() + loan.ndim());
    if (!view.is_dense()) return {};
    return Array(std::shared_ptr<void>(const_cast<void*>(view.data), GiveBack{loan}), dtype,
                 view.shape, Device::cuda(loan.device_id()));
  }
  return {};
}

}  // namespace

nb::object foreign::borrowed(nb::handle array) {
  if (!gpu_of(array)) return nb::none();
  const nb::object capsule = array.attr("__dlpack__")("stream"_a = kLegacyDefaultStream);
  return nb::cast(borrow(nb::cast<Loan>(capsule)));
}

void bind_device_array(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i < kDTypeCount; ++i) {
    dtypes.value(to_string(static_cast<DType>(i)), static_cast<DType>(i));
  }
  nb::class_<Array>(module, "DeviceArray", "GPU memory, for programs that have no Torch.")
      .def("__init__",
           [](Array* self, const std::vector<std::int64_t>& shape, DType dtype, int device) {
             new (self) Array(new_device_array(
                 dtype, Dims(shape.data(), shape.data() + shape.size()), Device::cuda(device)));
           })
      .def_prop_ro("shape", &shape_of)
      .def_prop_ro("ndim", [](const Array& array) { return array.shape().rank(); })
      .def_prop_ro("dtype", [](const Array& array) { return to_string(array.view().dtype); })
      .def_prop_ro("device", [](const Array& array) { return to_string(array.view().device); })
      .def_prop_ro("__cuda_array_interface__", &cuda_array_interface)
      .def("__dlpack_device__", &dlpack_device)
      .def("__dlpack__", &lend, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("_rows", &rows_of)
      .def(
          "numpy", [](const Array& array) { return copy_released(array.view(), Device::cpu()); },
          "A copy on the host.");
  module.def("upload", [](nb::handle array, int device) {
    return copy_released(input(array, "the array").view, Device::cuda(device));
  });
  module.def("borrow", &borrow);
}

}  // namespace stepform::python
