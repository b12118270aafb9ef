#include "bindings/python/native/numpy_arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <string>
#include <string_view>

#include "stepform/error.hpp"

namespace stepform::python::numpy {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object take(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<DType> dtype_of(PyArrayObject* array) {
  const int type = PyArray_TYPE(array);
  if (type == NPY_FLOAT) return DType::kFloat32;
  if (type == NPY_DOUBLE) return DType::kFloat64;
  if (type == NPY_HALF) return DType::kFloat16;
  if (type == NPY_BOOL) return DType::kBool;
  if (PyTypeNum_ISINTEGER(type)) {
    const bool is_signed = PyTypeNum_ISSIGNED(type);
    switch (PyArray_ITEMSIZE(array)) {
      case 1: return is_signed ? DType::kInt8 : DType::kUInt8;
      case 2: return is_signed ? DType::kInt16 : DType::kUInt16;
      case 4: return is_signed ? DType::kInt32 : DType::kUInt32;
      default: return is_signed ? DType::kInt64 : DType::kUInt64;
    }
  }
  if (std::string_view(PyArray_DESCR(array)->typeobj->tp_name) == "ml_dtypes.bfloat16") {
    return DType::kBFloat16;  // What JAX hands to NumPy.
  }
  return std::nullopt;
}

/// A new reference. NumPy has no bfloat16 of its own.
PyArray_Descr* descriptor_of(DType dtype) {
  constexpr std::array<int, 13> kTypes{NPY_BOOL,   NPY_UINT8, NPY_INT8,   NPY_UINT16, NPY_INT16,
                                       NPY_UINT32, NPY_INT32, NPY_UINT64, NPY_INT64,  NPY_HALF,
                                       NPY_NOTYPE, NPY_FLOAT, NPY_DOUBLE};
  if (dtype == DType::kBFloat16) throw DTypeError("NumPy has no bfloat16");
  return PyArray_DescrFromType(kTypes.at(static_cast<std::size_t>(dtype)));
}

bool is_plain(PyArrayObject* array) {
  return PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array);
}

Operand describe(nb::object object) {
  PyArrayObject* array = as_array(object);
  const std::optional<DType> dtype = dtype_of(array);
  if (!dtype && (PyDataType_REFCHK(PyArray_DESCR(array)) || PyArray_ITEMSIZE(array) == 0)) {
    throw DTypeError(std::string("an array of dtype ") + attribute_text(object, "dtype") +
                     " does not hold plain values");
  }
  Operand operand{std::move(object), Kind::kNumpy, {}, dtype ? 0 : PyArray_ITEMSIZE(array)};
  View& view = operand.view;
  view.data = PyArray_DATA(array);
  view.dtype = dtype.value_or(DType::kUInt8);
  const int shift = __builtin_ctzll(size_of(view.dtype));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    view.shape.push_back(PyArray_DIM(array, axis));
    view.strides.push_back(PyArray_STRIDE(array, axis) >> shift);
  }
  return operand;
}

nb::object create(PyArray_Descr* descriptor, const Dims& shape, void* data) {
  return take(PyArray_NewFromDescr(&PyArray_Type, descriptor, shape.rank(), shape.begin(), nullptr,
                                   data, data == nullptr ? 0 : NPY_ARRAY_CARRAY, nullptr));
}

}  // namespace

void import_api() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }

Operand input(nb::handle object) {
  if (is_array(object) && is_plain(as_array(object))) return describe(nb::borrow(object));
  // Not `PyArray_CheckFromAny`, which in NumPy 1 leaks the dtype of an array that it swaps.
  nb::object made = take(PyArray_FROM_O(object.ptr()));
  if (is_plain(as_array(made))) return describe(std::move(made));
  PyArray_Descr* native = PyArray_DescrNewByteorder(PyArray_DESCR(as_array(made)), NPY_NATIVE);
  if (native == nullptr) throw nb::python_error();
  return describe(take(PyArray_FromArray(as_array(made), native, NPY_ARRAY_ALIGNED)));
}

Operand output(nb::handle object, const char* name) {
  if (!PyArray_ISWRITEABLE(as_array(object))) {
    throw ArgumentError(std::string(name) + " is read-only");
  }
  if (!is_plain(as_array(object))) {
    throw ArgumentError(std::string(name) + " must be aligned, and in this machine's byte order");
  }
  return describe(nb::borrow(object));
}

Operand empty(DType dtype, const Dims& shape) {
  return describe(create(descriptor_of(dtype), shape, nullptr));
}

Operand empty_like(const Operand& like, DType dtype, const Dims& shape) {
  if (dtype != like.view.dtype) return empty(dtype, shape);
  PyArray_Descr* same = PyArray_DESCR(as_array(like.object));
  Py_INCREF(same);
  return describe(create(same, shape, nullptr));
}

nb::object wrap(const Array& array) {
  nb::object result = create(descriptor_of(array.view().dtype), array.shape(), array.data<void>());
  nb::capsule owner(new Array(array),
                    [](void* held) noexcept { delete static_cast<Array*>(held); });
  if (PyArray_SetBaseObject(as_array(result), owner.release().ptr()) < 0) throw nb::python_error();
  return result;
}

}  // namespace stepform::python::numpy
