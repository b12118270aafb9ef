#pragma once

// Tensors are read through DLPack's table of C functions, which Torch has from 2.10, or else
// through their Python attributes. That links nothing, so it works with every Torch, and it costs
// less than the dispatcher. Calls that Torch must see go to the custom ops.

#include "bindings/python/native/operand.hpp"

namespace stepform::python::torch {

/// False, without importing it, if Torch is not imported.
bool is_tensor(nb::handle object);
/// Whether `x` is a tensor, and autograd, a tracer, a dispatch mode or a subclass may note an op on
/// it and `state`.
bool is_recorded(nb::handle x, nb::handle state);
/// Whether the operand is a tensor whose memory is no longer where its view says.
bool has_moved(const Operand& operand);
Operand input(nb::handle tensor);
Operand output(nb::handle tensor, const char* name);
Operand empty_like(const Operand& like, DType dtype, const Dims& shape);
/// A tensor of float32 or float64 whose memory is not Torch's, and so cannot be resized. Making one
/// takes a fraction of the time of `empty_like`, which is the largest part of a call on one chunk.
Operand empty_on_host(DType dtype, const Dims& shape);
void* current_stream(Device device);
/// Keeps Torch from reusing a GPU tensor's memory before its current stream is done with it.
void record_stream(const Operand& operand);

}  // namespace stepform::python::torch
