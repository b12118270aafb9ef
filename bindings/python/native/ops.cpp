#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/opaque.hpp"
#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/torch_arguments.hpp"
#include "bindings/python/native/values.hpp"
#include "host/message.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/add_products.hpp"
#include "stepform/normalizer.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;

nb::object hold_last_op(nb::handle x_object, nb::handle out, std::int64_t window,
                        std::int64_t dim) {
  const Operand x = any_input(x_object);
  Operand y = output_or_empty(out, x, x.view.dtype, x.view.shape);
  if ((x.opaque_size != 0 || y.opaque_size != 0) &&
      !nb::object(x.object.attr("dtype")).equal(y.object.attr("dtype"))) {
    throw DTypeError("out must have the dtype of x");
  }
  const Context context = context_of(x);
  run_released(y, [&] {
    if (x.opaque_size == 0) return hold_last(x.view, window, dim, y.view, context);
    bindings::hold_last_opaque(x.view, x.opaque_size, window, dim, y.view, context);
  });
  return std::move(y.object);
}

/// None where Torch must see the call. To ask that apart would cost a tenth of a small one.
nb::object hold_last_unless_recorded(nb::handle x, std::int64_t window, std::int64_t dim,
                                     nb::handle out) {
  if (numpy::is_array(x) || !torch::is_tensor(x)) {
    return foreign::lending(hold_last_op, x, out, window, dim);
  }
  return torch::is_recorded(x, nb::none()) ? nb::none() : hold_last_op(x, out, window, dim);
}

void add_products_op(nb::handle chunks_object, nb::handle mean_object, nb::handle left_out_object,
                     nb::handle products_object) {
  const Operand chunks = input(chunks_object, "chunks");
  const Operand mean = input(mean_object, "mean");
  const Operand left_out = input(left_out_object, "left_out");
  const Operand products = output(products_object, "products");
  const Context context = context_of(chunks);
  run_released(
      chunks, [&] { add_products(chunks.view, mean.view, left_out.view, products.view, context); });
}

nb::object normalize(nb::handle x_object, nb::handle out, const Normalizer& normalizer) {
  const Operand x = input(x_object, "x");
  Operand y = output_or_empty(out, x, result_dtype(x.view.dtype), x.view.shape);
  const Context context = context_of(x);
  run_released(y, [&] { normalizer.normalize(x.view, y.view, context); });
  return std::move(y.object);
}

nb::object unnormalize(nb::handle y_object, nb::handle out, const Normalizer& normalizer,
                       nb::handle state_object, const Delta* delta,
                       std::optional<std::int64_t> width) {
  Operand y = input(y_object, "y");
  Dims shape = y.view.shape;
  if (shape.rank() > 0) {
    shape[-1] = used_width(normalizer, delta, width, shape[-1]);
    if (delta != nullptr && !delta->is_plain()) shape[-1] = stored_width(*delta, shape[-1]);
  }
  Operand x = output_or_empty(out, y, result_dtype(y.view.dtype), shape);
  if (x.view.shape != shape) {
    throw ArgumentError("out must have shape " + to_string(shape) + ", not " +
                        to_string(x.view.shape));
  }
  const Context context = context_of(y);
  if (delta == nullptr) {
    run_released(x, [&] { normalizer.unnormalize(y.view, x.view, context); });
  } else if (state_object.is_none()) {
    run_released(x, [&] { normalizer.unnormalize(y.view, *delta, x.view, context); });
  } else {
    const Operand state = input_beside(y, state_object, "state");
    run_released(x, [&] { normalizer.unnormalize(y.view, state.view, *delta, x.view, context); });
  }
  return std::move(x.object);
}

/// The value of an enumeration, from its name. Python has checked that.
template <class Enum>
Enum choice_named(std::string_view name) {
  const auto names = host::names_of(Enum{});
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) host::fail("'", name, "' is not one of ", host::joined(names));
  return static_cast<Enum>(found - names.begin());
}

void create_normalizer(Normalizer* self, const nb::dict& fields, std::string_view mode,
                       bool per_timestamp, std::string_view convention,
                       std::array<double, 2> quantiles, std::optional<double> clip,
                       std::optional<std::vector<bool>> mask, std::optional<double> min_spread,
                       std::optional<double> eps) {
  new (self) Normalizer(to_norm_stats(fields), {static_cast<Mode>(choice_named<Scaling>(mode)),
                                                per_timestamp, choice_named<Convention>(convention),
                                                quantiles, clip, std::move(mask), min_spread, eps});
}

nb::object table_on_host(const Normalizer& normalizer, bool inverse, bool has_steps,
                         std::int64_t width, std::string_view dtype) {
  if (dtype != "float32" && dtype != "float64") {
    host::fail<DTypeError>("a table must be float32 or float64, not ", dtype);
  }
  const Array& table =
      normalizer.table(inverse ? Direction::kUnnormalize : Direction::kNormalize, has_steps, width,
                       dtype == "float32" ? DType::kFloat32 : DType::kFloat64);
  return to_python(copy_to(table.view(), Device::cpu()));
}

}  // namespace

void bind_ops(nb::module_& module) {
  module.def("is_recorded", &torch::is_recorded, "x"_a.none(), "state"_a = nb::none());
  module.def("add_products", &add_products_op);
  module.def("hold_last", &hold_last_unless_recorded, "x"_a.none(), "window"_a, "dim"_a,
             "out"_a.none());
  nb::class_<Normalizer>(module, "Normalizer")
      .def("__init__", &create_normalizer, "fields"_a, "mode"_a, "per_timestamp"_a, "convention"_a,
           "quantiles"_a, "clip"_a.none(), "mask"_a.none(), "min_spread"_a.none(), "eps"_a.none())
      .def("except_on", &Normalizer::except_on, "flags"_a, "other"_a)
      .def_prop_ro("width", &Normalizer::width)
      .def_prop_ro("has_pooled_fields", &Normalizer::has_pooled_fields)
      .def(
          "normalize",
          [](const Normalizer& self, nb::handle x, nb::handle out) {
            return foreign::lending(normalize, x, out, self);
          },
          "x"_a.none(), "out"_a.none())
      .def(
          "unnormalize",
          [](const Normalizer& self, nb::handle y, nb::handle out, nb::handle state,
             const Delta* delta, std::optional<std::int64_t> width) {
            return foreign::lending(unnormalize, y, out, self, state, delta, width);
          },
          "y"_a.none(), "out"_a.none(), "state"_a.none(), "delta"_a.none(), "width"_a.none())
      .def("table", &table_on_host);
}

}  // namespace stepform::python
