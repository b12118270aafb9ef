#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <limits>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "host/message.hpp"
#include "host/recordings/extraction.hpp"
#include "host/recordings/zarr.hpp"

namespace stepform::python {
namespace {

using Names = std::vector<std::string>;
using std::int64_t;

/// A damaged file may declare any number.
int64_t declared_extent(nb::handle number) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max() / 2;
  int64_t value = kMost;
  return nb::try_cast(number, value) ? std::clamp<int64_t>(value, 0, kMost) : kMost;
}

/// Nothing if it is not of numbers or booleans. Long doubles are read as doubles.
std::optional<DType> read_dtype(nb::handle dtype) {
  const auto kind = nb::cast<char>(dtype.attr("kind"));
  if (kind == 'b') return DType::kBool;
  if (kind != 'u' && kind != 'i' && kind != 'f') return std::nullopt;
  const auto size = nb::cast<int64_t>(dtype.attr("itemsize"));
  if (kind == 'f')
    return size == 2 ? DType::kFloat16 : size == 4 ? DType::kFloat32 : DType::kFloat64;
  using enum DType;
  const auto integers = kind == 'u' ? std::array{kUInt8, kUInt16, kUInt32, kUInt64}
                                    : std::array{kInt8, kInt16, kInt32, kInt64};
  const auto found = std::ranges::find(integers, size, size_of);
  return found == integers.end() ? std::nullopt : std::optional(*found);
}

/// Why an array of NumPy's shape and dtype cannot be a column. If it can, `array` has them.
std::string declare(nb::handle shape, nb::handle dtype, recordings::StoredArray& array) {
  const std::optional<DType> own = read_dtype(dtype);
  if (!own) return "does not hold numbers or booleans";
  if (nb::len(shape) > kMaxRank) return host::message("has more than ", kMaxRank, " axes");
  for (const nb::handle extent : shape) array.shape.push_back(declared_extent(extent));
  array.dtype = *own;
  return recordings::refusal_of(array.shape, array.dtype);
}

class PythonArray final : public recordings::StoredArray {
 public:
  explicit PythonArray(nb::object array) : array_(std::move(array)) {}

  Array read(int64_t first, int64_t stop) const override {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const DType plain = dtype == DType::kBool ? DType::kUInt8 : dtype;
    const nb::object values = nb::module_::import_("numpy").attr("ascontiguousarray")(
        array_.attr("read")(first, stop), to_string(plain));
    Dims wanted = shape;
    wanted[0] = stop - first;
    // The buffer protocol also gives the values of a file that does not align them.
    const std::shared_ptr<Py_buffer> buffer(new Py_buffer{}, [](Py_buffer* held) {
      const nb::gil_scoped_acquire acquired;
      PyBuffer_Release(held);
      delete held;
    });
    if (PyObject_GetBuffer(values.ptr(), buffer.get(), PyBUF_SIMPLE) != 0) throw nb::python_error();
    if (buffer->len != wanted[0] * row_bytes())
      host::fail("an array does not have the rows that it declares");
    return {std::shared_ptr<void>(buffer, buffer->buf), plain, wanted};
  }

  bool has_holes() const override { return nb::cast<bool>(array_.attr("has_holes")()); }

 private:
  nb::object array_;
};

/// A `_Store` of _core.pyi.
class PythonTree final : public recordings::Tree {
 public:
  explicit PythonTree(nb::object store) : store_(std::move(store)) {}

  recordings::Node node(const std::string& path) const override {
    const nb::object found = store_.attr("node")(path);
    if (nb::isinstance<bool>(found)) return {.is_group = nb::cast<bool>(found)};
    if (nb::isinstance<nb::str>(found))
      return {.refusal = nb::cast<std::string>(found), .may_hold_numbers = true};
    const auto array = std::make_shared<PythonArray>(found);
    const nb::object shape = found.attr("shape");
    const int64_t rows = nb::len(shape) > 0 ? declared_extent(shape[0]) : -1;
    if (std::string refusal = declare(shape, found.attr("dtype"), *array); !refusal.empty()) {
      return {.refusal = std::move(refusal), .rows = rows};
    }
    if (auto refusal = nb::cast<std::string>(found.attr("refusal")); !refusal.empty()) {
      return {.refusal = std::move(refusal), .may_hold_numbers = true, .rows = rows};
    }
    array->chunk_rows = std::max<int64_t>(declared_extent(found.attr("chunk_rows")), 1);
    return {.array = array, .may_hold_numbers = true, .rows = rows};
  }

  Names children(const std::string& folder) const override {
    return nb::cast<Names>(store_.attr("children")(folder));
  }

 private:
  nb::object store_;
};

struct Recording {
  PythonTree tree;
  recordings::Layout layout{};
};

void open_recording(Recording* self, const nb::object& store, std::string name,
                    const nb::bytes& location, const std::string& container, Names accepted) {
  Recording recording{PythonTree(store)};
  PythonTree& tree = recording.tree;
  tree.name = std::move(name);
  tree.location.assign(location.c_str(), location.size());
  tree.block_bytes = nb::cast<int64_t>(store.attr("block_bytes"));
  tree.accepted = std::move(accepted);
  recording.layout = recordings::layout_of(tree, container);
  if (const nb::object demos = nb::getattr(store, "demos", nb::none()); !demos.is_none()) {
    recordings::keep_split(tree, nb::cast<Names>(demos), recording.layout);
  }
  new (self) Recording(std::move(recording));
}

recordings::Extraction extract(const Recording& self, const nb::object& select, Names named,
                               bool is_final, std::optional<std::vector<int64_t>> episodes) {
  const auto selected = [select](const Names& actions, const Names& state, const Names& others) {
    try {
      return nb::cast<Names>(select(actions, state, others));
    } catch (const nb::python_error& error) {
      if (!error.matches(nb::module_::import_("stepform._core").attr("DataError"))) throw;
      throw DataError(nb::str(error.value()).c_str());
    }
  };
  if (episodes) std::ranges::sort(*episodes);
  return {self.tree, self.layout, {selected, std::move(named), is_final, std::move(episodes)}};
}

nb::object next_part(recordings::Extraction& extraction) {
  const auto part = extraction.next();
  if (!part) throw nb::stop_iteration();
  if (const auto* rows = std::get_if<int64_t>(&*part)) return nb::int_(*rows);
  const auto& batch = std::get<recordings::Batch>(*part);
  const nb::dict columns;
  for (const auto& [name, values] : batch.columns) columns[nb::cast(name)] = to_python(values);
  return nb::make_tuple(columns, batch.rows);
}

void bind_zarr(nb::module_& module) {
  using recordings::ZarrArray, recordings::ZippedStore;
  nb::class_<ZarrArray>(module, "ZarrArray")
      .def("__init__", [](ZarrArray* self, nb::handle metadata,
                          int format) { new (self) ZarrArray(to_value(metadata), format); })
      .def_ro("shape", &ZarrArray::shape)
      .def_ro("dtype", &ZarrArray::dtype)
      .def_ro("chunk_rows", &ZarrArray::chunk_rows)
      .def_ro("refusal", &ZarrArray::refusal)
      .def_ro("has_whole_rows", &ZarrArray::has_whole_rows)
      .def("keys_of", &ZarrArray::keys_of)
      .def("check_chunk",
           [](const ZarrArray& self, const std::string& key, const nb::bytes& chunk) {
             self.check_chunk(key, {chunk.c_str(), chunk.size()});
           });
  nb::class_<ZippedStore>(module, "ZippedStore")
      .def(nb::init<Names>())
      .def_prop_ro("root", &ZippedStore::root)
      .def("folders", &ZippedStore::folders);
}

}  // namespace

void bind_recordings(nb::module_& module) {
  using namespace nb::literals;
  bind_zarr(module);
  module.def("numeric_arrays", [](nb::object store, const std::string& folder) {
    Names paths;
    for (const auto& [path, leaf] : PythonTree(std::move(store)).leaves(folder)) {
      if (leaf.array) paths.push_back(folder + path);
    }
    return paths;
  });
  nb::class_<recordings::Extraction>(module, "Extraction")
      .def("__iter__", [](nb::object self) { return self; })
      .def("__next__", &next_part);
  nb::class_<Recording>(module, "Recording")
      .def("__init__", &open_recording)
      .def_prop_ro("is_numbered", [](const Recording& self) { return self.layout.is_numbered; })
      .def("extract", &extract, "select"_a, "named"_a, "is_final"_a, "episodes"_a.none(),
           nb::keep_alive<0, 1>())
      .def(
          "numeric_columns",
          [](const Recording& self) { return recordings::numeric_columns(self.tree, self.layout); })
      .def("fingerprints",
           [](const Recording& self) { return recordings::fingerprints(self.tree, self.layout); })
      .def("row_groups", [](const Recording& self) {
        nb::list groups;
        for (const auto& [rows, first, last] : recordings::row_groups(self.layout))
          groups.append(nb::make_tuple(rows, nb::make_tuple(first, last)));
        return groups;
      });
}

}  // namespace stepform::python
