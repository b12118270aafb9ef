// Users' lists, checked as a recipe's options are.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/values.hpp"
#include "host/loader/weights.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::python {

namespace nb = nanobind;

namespace {

nb::tuple shares_op(nb::handle weights, nb::handle names) {
  const bool is_ordered = PySequence_Check(weights.ptr()) != 0 || nb::hasattr(weights, "shape");
  const Value given =
      is_ordered && !nb::isinstance<nb::bytes>(weights) ? to_value(weights) : Value{};
  const auto* list = given.as<Value::List>();
  if (list == nullptr) {
    host::fail<DTypeError>("weights must be a list of numbers, one for each source, not ",
                           nb::repr(weights).c_str());
  }
  std::vector<std::string> texts;
  host::read(to_value(names), "names", texts);
  std::vector<double> numbers(list->size());
  for (std::size_t i = 0; i < std::min(numbers.size(), texts.size()); ++i) {
    host::read((*list)[i], "the weight of " + texts[i], numbers[i]);
  }
  return nb::tuple(nb::cast(host::shares(std::move(numbers), texts)));
}

nb::tuple booleans_op(nb::handle flags, const std::string& name) {
  const Value given = to_value(flags);
  if (given.is_null()) host::wrong_type(name, "be one boolean per dimension", given);
  std::vector<bool> read;
  host::read(given, name, read);
  return nb::tuple(nb::cast(read));
}

/// One at a time, since a list of episodes may be too long to hold as a `Value`.
nb::tuple integers_op(nb::handle values, const std::string& name) {
  if (nb::isinstance<Array>(values)) return integers_op(values.attr("numpy")(), name);
  const nb::object items =
      nb::hasattr(values, "tolist") ? values.attr("tolist")() : nb::borrow(values);
  if (!nb::hasattr(items, "__iter__")) host::wrong_type(name, "hold integers", to_value(items));
  nb::list numbers;
  for (const nb::handle item : items) {
    const Value number = to_value(item);
    if (number.as<std::int64_t>() == nullptr) host::wrong_type(name, "hold integers", number);
    numbers.append(*number.as<std::int64_t>());
  }
  return nb::tuple(numbers);
}

}  // namespace

void bind_arguments(nb::module_& module) {
  module.def("shares", &shares_op, nb::arg().none(), nb::arg());
  module.def("integers", &integers_op, nb::arg().none(), nb::arg());
  module.def("booleans", &booleans_op, nb::arg().none(), nb::arg());
}

}  // namespace stepform::python
