#pragma once

// NumPy's C API reads and makes an array in a tenth of the time of the buffer protocol or DLPack,
// which decides the speed of a call on one chunk.

#include "bindings/python/native/operand.hpp"

namespace stepform::python::numpy {

void import_api();

bool is_array(nb::handle object);
/// Copies an array that is misaligned or in a foreign byte order.
Operand input(nb::handle object);
Operand output(nb::handle object, const char* name);
Operand empty(DType dtype, const Dims& shape);
Operand empty_like(const Operand& like, DType dtype, const Dims& shape);
nb::object wrap(const Array& array);

}  // namespace stepform::python::numpy
