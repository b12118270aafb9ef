#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <string>

#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/torch_tensors.hpp"
#include "stepform/error.hpp"

namespace stepform::python::torch {
namespace {

constexpr int kDTypeCount = static_cast<int>(DType::kFloat64) + 1;

nb::handle keep(nb::object object) { return object.release(); }

nb::handle intern(const char* text) { return PyUnicode_InternFromString(text); }

/// A function of `torch._C`, which any release may drop. The handle is then not valid.
nb::handle private_function(nb::handle torch, const char* name) {
  return keep(nb::getattr(nb::getattr(torch, "_C", nb::none()), name, nb::handle()));
}

/// `DLManagedTensorVersioned`.
struct Managed {
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* owner = nullptr;
  void (*release)(Managed* self) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor facts{};
};

/// `DLPackExchangeAPI`, as far as it is used. A major version keeps its layout.
struct Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older;
  std::array<const void*, 2> unused;
  int (*adopt)(Managed* tensor, void** object);
  int (*describe)(void* object, nb::dlpack::dltensor* out);
};

/// Null where Torch has none.
const Exchange* exchange_of(nb::handle tensor_type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return table->major == 1 && table->adopt != nullptr && table->describe != nullptr ? table
                                                                                    : nullptr;
}

/// What is looked up in Torch once. The references are never dropped, like the module's own.
struct Api {
  nb::handle module;
  nb::handle tensor_type = keep(module.attr("Tensor"));
  const Exchange* exchange = exchange_of(tensor_type);
  nb::handle empty_like = keep(module.attr("empty_like"));
  nb::handle is_neg = keep(tensor_type.attr("is_neg"));
  nb::handle from_numpy = keep(module.attr("from_numpy"));
  // The public function wraps this in as much time again. It has taken a tuple since before 2.10.
  nb::handle increment_versions =
      exchange == nullptr ? nb::handle() : private_function(module, "_increment_version");
  nb::handle increment_version =
      keep(module.attr("autograd").attr("graph").attr("increment_version"));
  nb::handle is_grad_enabled = keep(module.attr("is_grad_enabled"));
  nb::handle is_tracing = private_function(module, "_is_tracing");
  bool has_tracer = nb::hasattr(nb::getattr(module, "jit", nb::none()), "trace");
  nb::handle count_dispatch_modes = private_function(module, "_len_torch_dispatch_stack");
  // The call that Torch's own compiled kernels make. The public one takes microseconds.
  nb::handle get_raw_stream = private_function(module, "_cuda_getCurrentRawStream");
  std::array<nb::handle, kDTypeCount> dtypes{};
  nb::handle data_ptr = intern("data_ptr");
  nb::handle dtype = intern("dtype");
  nb::handle is_cpu = intern("is_cpu");
  nb::handle is_cuda = intern("is_cuda");
  nb::handle get_device = intern("get_device");
  nb::handle new_empty = intern("new_empty");
  nb::handle requires_grad = intern("requires_grad");
  nb::handle shape = intern("shape");
  nb::handle stride = intern("stride");

  explicit Api(nb::handle torch) : module(keep(nb::borrow(torch))) {
    for (int i = 0; i < kDTypeCount; ++i) {
      dtypes.at(i) = keep(nb::getattr(module, to_string(static_cast<DType>(i)), nb::none()));
    }
  }
};

const Api* api = nullptr;  // Guarded by the GIL.

Dims to_dims(const nb::object& tuple) {
  Dims dims;
  for (const nb::handle item : nb::borrow<nb::tuple>(tuple)) {
    dims.push_back(nb::cast<std::int64_t>(item));
  }
  return dims;
}

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = nb::steal(PyTuple_New(dims.rank()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.rank(); ++axis) {
    PyTuple_SET_ITEM(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  }
  return tuple;
}

void* address(nb::handle tensor) { return PyLong_AsVoidPtr(tensor.attr(api->data_ptr)().ptr()); }

Device device_of(nb::handle tensor) {
  if (tensor.attr(api->is_cpu).ptr() == Py_True) return Device::cpu();
  if (tensor.attr(api->is_cuda).ptr() == Py_True) {
    return Device::cuda(nb::cast<int>(tensor.attr(api->get_device)()));
  }
  throw ArgumentError(std::string("a tensor must be on the CPU or a CUDA device, not on ") +
                      attribute_text(tensor, "device"));
}

nb::object stream_object(Device device) {
  return api->module.attr("cuda").attr("current_stream")(device.cuda_index);
}

std::optional<DType> usual_dtype(nb::dlpack::dtype dtype) {
  constexpr nb::dlpack::dtype kHalf{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16,
                                    1};
  constexpr nb::dlpack::dtype kBrain{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat), 16,
                                     1};
  if (dtype == nb::dtype<float>()) return DType::kFloat32;
  if (dtype == nb::dtype<double>()) return DType::kFloat64;
  if (dtype == nb::dtype<std::int64_t>()) return DType::kInt64;
  if (dtype == kHalf) return DType::kFloat16;
  return dtype == kBrain ? std::optional(DType::kBFloat16) : std::nullopt;
}

/// In one C call, where the attributes take five of Python's. False for an unusual tensor.
bool describe_by_exchange(nb::handle tensor, View& view) {
  if (api->exchange == nullptr || !tensor.type().is(api->tensor_type)) return false;
  nb::dlpack::dltensor facts;
  if (api->exchange->describe(tensor.ptr(), &facts) != 0) {
    PyErr_Clear();  // Its attributes give the better message.
    return false;
  }
  const std::optional<DType> dtype = usual_dtype(facts.dtype);
  const bool is_cuda = facts.device.device_type == nb::device::cuda::value;
  if (!dtype || (!is_cuda && facts.device.device_type != nb::device::cpu::value)) return false;
  view.data = static_cast<const char*>(facts.data) + facts.byte_offset;
  view.dtype = *dtype;
  view.device = is_cuda ? Device::cuda(facts.device.device_id) : Device::cpu();
  for (int axis = 0; axis < facts.ndim; ++axis) {
    view.shape.push_back(facts.shape[axis]);
    view.strides.push_back(facts.strides[axis]);
  }
  return true;
}

Operand describe(nb::object tensor) {
  Operand operand{std::move(tensor), Kind::kTorch, {}};
  const nb::handle object = operand.object;
  View& view = operand.view;
  if (describe_by_exchange(object, view)) return operand;
  view.device = device_of(object);
  view.data = address(object);
  view.shape = to_dims(object.attr(api->shape));
  view.strides = to_dims(object.attr(api->stride)());

  const nb::object dtype = object.attr(api->dtype);
  for (int i = kDTypeCount - 1; i >= 0; --i) {
    view.dtype = static_cast<DType>(i);
    if (dtype.is(api->dtypes.at(i))) return operand;
  }
  view.dtype = DType::kUInt8;
  operand.opaque_size = nb::cast<std::int64_t>(object.attr("element_size")());
  for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] *= operand.opaque_size;
  return operand;
}

/// A new array on the host, which a tensor owns once Torch has adopted `managed`.
struct HostTensor {
  Array array;
  Dims shape = array.shape();
  Dims strides = array.view().strides;
  Managed managed{};

  HostTensor(DType dtype, const Dims& extents) : array(dtype, extents) {
    managed.owner = this;
    managed.release = [](Managed* self) { delete static_cast<HostTensor*>(self->owner); };
    nb::dlpack::dltensor& facts = managed.facts;
    facts.data = array.data<void>();
    facts.device.device_type = nb::device::cpu::value;
    facts.ndim = shape.rank();
    facts.dtype = dtype == DType::kFloat32 ? nb::dtype<float>() : nb::dtype<double>();
    facts.shape = &shape[0];
    facts.strides = &strides[0];
  }
};

/// Whether Torch has noted a negation or a conjugation, but not applied it to the memory.
bool is_lazy(const Operand& operand) {
  return api->is_neg(operand.object).ptr() == Py_True ||
         (operand.opaque_size != 0 && nb::cast<bool>(operand.object.attr("is_conj")()));
}

}  // namespace

bool is_tensor(nb::handle object) {
  if (api == nullptr) {
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module.is_valid() || !nb::hasattr(module, "autograd")) return false;
    api = new Api(module);
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(api->tensor_type.ptr()));
}

bool is_recorded(nb::handle x, nb::handle state) {
  const auto is_true = [](const nb::object& value) { return PyObject_IsTrue(value.ptr()) != 0; };
  const auto is_watched = [&](nb::handle tensor) {
    return !tensor.type().is(api->tensor_type) ||
           (is_true(tensor.attr(api->requires_grad)) && is_true(api->is_grad_enabled()));
  };
  if (!is_tensor(x)) return false;
  if (is_watched(x) || (!state.is_none() && is_tensor(state) && is_watched(state))) return true;
  // Where Torch cannot be asked, the answer is yes: an op is slower, and right either way.
  if (api->is_tracing.is_valid() ? is_true(api->is_tracing()) : api->has_tracer) return true;
  return !api->count_dispatch_modes.is_valid() || is_true(api->count_dispatch_modes());
}

bool has_moved(const Operand& operand) {
  return operand.kind == Kind::kTorch && address(operand.object) != operand.view.data;
}

Operand input(nb::handle tensor) {
  Operand operand = describe(nb::borrow(tensor));
  if (is_lazy(operand)) operand = describe(tensor.attr("resolve_neg")().attr("resolve_conj")());
  return operand;
}

Operand output(nb::handle tensor, const char* name) {
  Operand operand = describe(nb::borrow(tensor));
  if (tensor.attr(api->requires_grad).ptr() == Py_True || is_lazy(operand)) {
    throw ArgumentError(std::string(name) +
                        " must be a plain tensor: not one that requires grad, nor a negated view");
  }
  // So that autograd notices if it had saved the old values.
  if (api->increment_versions.is_valid()) {
    api->increment_versions(nb::make_tuple(tensor));
  } else {
    api->increment_version(tensor);
  }
  return operand;
}

Operand empty_like(const Operand& like, DType dtype, const Dims& shape) {
  using namespace nb::literals;
  const bool same_dtype = dtype == like.view.dtype;
  nb::object tensor;
  if (same_dtype && like.opaque_size == 0 && shape == like.view.shape && like.view.is_dense()) {
    tensor = api->empty_like(like.object);
  } else {
    const nb::object extents = to_tuple(shape);
    const auto new_empty = like.object.attr(api->new_empty);
    tensor = same_dtype ? new_empty(extents)
                        : new_empty(extents, "dtype"_a = api->dtypes.at(static_cast<int>(dtype)));
    if (like.opaque_size != 0) return describe(std::move(tensor));
  }
  const View view(address(tensor), dtype, shape, like.view.device);
  return {std::move(tensor), Kind::kTorch, view};
}

Operand empty_on_host(DType dtype, const Dims& shape) {
  constexpr std::int64_t kSmall = 1
                                  << 14;  // NumPy's large blocks are reused, and ours mapped anew.
  if (api->exchange == nullptr || ConstView(nullptr, dtype, shape).size() > kSmall) {
    const Operand array = numpy::empty(dtype, shape);
    return {api->from_numpy(array.object), Kind::kTorch, array.view};
  }
  auto* made = new HostTensor(dtype, shape);
  void* tensor = nullptr;
  if (api->exchange->adopt(&made->managed, &tensor) != 0 || tensor == nullptr) {
    throw nb::python_error();
  }
  return {nb::steal(static_cast<PyObject*>(tensor)), Kind::kTorch, made->array.view()};
}

void* current_stream(Device device) {
  const nb::object address = api->get_raw_stream.is_valid()
                                 ? api->get_raw_stream(device.cuda_index)
                                 : nb::object(stream_object(device).attr("cuda_stream"));
  return PyLong_AsVoidPtr(address.ptr());
}

void record_stream(const Operand& operand) {
  const Device device = operand.view.device;
  if (operand.kind != Kind::kTorch || !device.is_cuda()) return;
  operand.object.attr("record_stream")(stream_object(device));
}

}  // namespace stepform::python::torch
