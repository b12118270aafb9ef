#include <nanobind/stl/string.h>

#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/values.hpp"
#include "host/message.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

using host::fail;

constexpr int kMaxValueDepth = 100;

/// `name` is that of the field that it is in.
Value convert(nb::handle object, const std::string& name, int depth) {
  PyObject* const raw = object.ptr();
  if (depth > kMaxValueDepth) fail(name, " is nested more than ", kMaxValueDepth, " deep");
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return {raw == Py_True};
  if (PyFloat_Check(raw)) return {PyFloat_AS_DOUBLE(raw)};
  if (PyUnicode_Check(raw)) return {text_of(object)};
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const std::int64_t integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow != 0) fail(name, " is out of range: ", nb::str(object).c_str());
    return {integer};
  }
  if (PyDict_Check(raw)) {
    Value::Fields fields;
    for (const auto& [key, field] : nb::borrow<nb::dict>(object)) {
      const std::string own = text_of(nb::str(key));
      fields.emplace_back(own, convert(field, own, depth + 1));
    }
    return {std::move(fields)};
  }
  if (nb::isinstance<FastTokenizer>(object)) return nb::cast<FastTokenizer>(object).to_value();
  if (numpy::is_array(object) && is_statistic(name)) {
    const Operand array = numpy::input(object);
    if (array.view.dtype == DType::kFloat64 && array.view.is_dense()) {
      return {copy_to(array.view, Device::cpu())};
    }
  }
  if (!PyList_Check(raw) && !PyTuple_Check(raw)) {
    if (nb::hasattr(object, "_to_plain"))
      return convert(object.attr("_to_plain")(), name, depth + 1);
    if (nb::isinstance<Array>(object)) return convert(object.attr("numpy")(), name, depth + 1);
    if (nb::hasattr(object, "tolist")) return convert(object.attr("tolist")(), name, depth + 1);
    if (nb::hasattr(object, "__index__")) return convert(nb::int_(object), name, depth + 1);
    if (nb::hasattr(object, "__float__")) return convert(nb::float_(object), name, depth + 1);
    if (!nb::hasattr(object, "__iter__")) {
      fail<DTypeError>(name, " cannot be of type ", nb::inst_name(object).c_str());
    }
  }
  Value::List items;
  for (const nb::handle item : object) items.push_back(convert(item, name, depth + 1));
  return {std::move(items)};
}

/// Equally long lists of floats, as per-timestamp fields are. As values they take 30 times the
/// room.
std::optional<Array> float_rows(nb::handle object) {
  if (!PyList_Check(object.ptr())) return std::nullopt;
  std::vector<double> numbers;
  std::int64_t width = 0;
  for (const nb::handle row : object) {
    if (!PyList_Check(row.ptr())) return std::nullopt;
    if (numbers.empty()) width = PyList_GET_SIZE(row.ptr());
    if (width == 0 || PyList_GET_SIZE(row.ptr()) != width) return std::nullopt;
    for (const nb::handle cell : row) {
      if (!PyFloat_Check(cell.ptr())) return std::nullopt;
      numbers.push_back(PyFloat_AS_DOUBLE(cell.ptr()));
    }
  }
  if (numbers.empty()) return std::nullopt;
  return copy_to({numbers.data(), {std::ssize(numbers) / width, width}}, Device::cpu());
}

}  // namespace

Value to_value(nb::handle object, const char* name) { return convert(object, name, 0); }

Value json_value(nb::handle object, int depth) {
  PyObject* const raw = object.ptr();
  if (depth > kMaxValueDepth) return {};
  if (PyDict_Check(raw)) {
    Value::Fields fields;
    for (const auto& [key, field] : nb::borrow<nb::dict>(object)) {
      const std::string name = text_of(nb::str(key));
      // The correlation may have 67 million numbers, and no rule reads them.
      if (name == "action_correlation_cholesky") continue;
      const std::optional<Array> rows = is_statistic(name) ? float_rows(field) : std::nullopt;
      fields.emplace_back(name, rows ? Value{*rows} : json_value(field, depth + 1));
    }
    return {std::move(fields)};
  }
  if (PyList_Check(raw) || PyTuple_Check(raw)) {
    Value::List items;
    for (const nb::handle item : object) items.push_back(json_value(item, depth + 1));
    return {std::move(items)};
  }
  if (PyBool_Check(raw) || PyFloat_Check(raw) || PyUnicode_Check(raw)) return to_value(object);
  if (std::int64_t integer = 0; nb::try_cast(object, integer)) return {integer};
  double large = 0;
  return PyLong_Check(raw) && nb::try_cast(object, large) ? Value{large} : Value{};
}

std::string text_of(nb::handle text) {
  if (std::string plain; nb::try_cast(text, plain)) return plain;
  const nb::object encoded = text.attr("encode")("utf-8", "backslashreplace");
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

nb::object to_python(const Value& value, bool frozen) {
  if (const auto* flag = value.as<bool>()) return nb::bool_(*flag);
  if (const auto* integer = value.as<std::int64_t>()) return nb::int_(*integer);
  if (const auto* number = value.as<double>()) return nb::float_(*number);
  if (const auto* text = value.as<std::string>()) return nb::cast(*text);
  if (const auto* array = value.as<Array>()) return to_python(*array).attr("tolist")();
  if (const auto* list = value.as<Value::List>()) {
    nb::list items;
    for (const Value& item : *list) items.append(to_python(item, frozen));
    return frozen ? nb::object(nb::tuple(items)) : nb::object(items);
  }
  if (value.is_null()) return nb::none();
  nb::dict fields;
  for (const auto& [name, field] : *value.as<Value::Fields>()) {
    fields[nb::cast(name)] = to_python(field, frozen);
  }
  return fields;
}

NormStats to_norm_stats(const nb::dict& fields) {
  NormStats stats;
  for (const auto& [name, values] : fields) {
    stats[nb::cast<std::string>(name)] = copy_to(input(values, "a field").view, Device::cpu());
  }
  return stats;
}

}  // namespace stepform::python
