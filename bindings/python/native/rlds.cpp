#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <system_error>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/rlds_steps.hpp"
#include "host/message.hpp"

namespace stepform::python {
namespace {

using std::int64_t;

/// Maps one part of an open file at a time. A checksum then reads the page cache itself, where
/// copying it out first would take longer than the checksum does.
class FileWindow {
 public:
  FileWindow(int descriptor, int64_t size) : descriptor_(descriptor), size_(size) {}

  /// No call may ask for bytes before those of an earlier one.
  std::string_view operator()(int64_t first, int64_t count) {
    if (first + count > end_) {
      constexpr int64_t kLeastBytes = 8 << 20;
      const nb::gil_scoped_release released;  // This waits for the disk.
      memory_.reset();
      begin_ = first - first % sysconf(_SC_PAGESIZE);
      const int64_t bytes = std::min(first + std::max(count, kLeastBytes), size_) - begin_;
      void* memory =
          mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor_, begin_);
      if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category());
      memory_ = {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
      end_ = begin_ + bytes;
    }
    return {static_cast<const char*>(memory_.get()) + (first - begin_), std::size_t(count)};
  }

 private:
  int descriptor_;
  int64_t size_;
  std::shared_ptr<void> memory_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

/// An array for a library to read during one call. Some take no `memoryview`.
nb::object borrowed_bytes(std::string_view bytes) {
  const std::shared_ptr<void> unowned(std::shared_ptr<void>(), const_cast<char*>(bytes.data()));
  return to_python(Array(unowned, DType::kUInt8, {std::ssize(bytes)}));
}

DType feature_dtype(const std::string& name) {
  for (int code = 0; code <= static_cast<int>(DType::kFloat64); ++code) {
    if (to_string(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  host::fail<DTypeError>("there is no dtype ", name);
}

using DeclaredFeature = std::tuple<std::string, std::string, std::string, int64_t, bool>;

void open_steps(StepReader* self, std::string name, int descriptor, int64_t size,
                const std::vector<DeclaredFeature>& declared) {
  std::vector<StepFeature> features;
  features.reserve(declared.size());
  for (const auto& [path, dtype, encoding, width, is_wanted] : declared) {
    features.push_back({path, feature_dtype(dtype), encoding, width, is_wanted});
  }
  const auto crc32c = [value = nb::object(nb::module_::import_("google_crc32c").attr("value"))](
                          std::string_view bytes) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return nb::cast<std::uint32_t>(value(borrowed_bytes(bytes)));
  };
  const auto inflate = [zlib = nb::module_::import_("zlib")](std::string_view bytes, int64_t most) {
    try {
      const nb::bytes plain(
          zlib.attr("decompressobj")().attr("decompress")(borrowed_bytes(bytes), most));
      return std::string(plain.c_str(), plain.size());
    } catch (const nb::python_error& error) {
      if (!error.matches(zlib.attr("error"))) throw;
      host::fail<DataError>("a step is not compressed with zlib, as features.json declares");
    }
  };
  new (self) StepReader({std::move(name), size, FileWindow(descriptor, size), crc32c, inflate},
                        std::move(features));
}

nb::tuple next_steps(StepReader& reader) {
  constexpr int64_t kBlockBytes = 2 << 20;
  const auto block = std::make_shared<StepBlock>(reader.next(kBlockBytes));
  if (block->lengths.empty()) throw nb::stop_iteration();
  const auto array = [&](void* values, DType dtype, int64_t count) {
    return to_python(Array(std::shared_ptr<void>(block, values), dtype, {count}));
  };
  const nb::dict columns;
  for (std::size_t i = 0; i < block->values.size(); ++i) {
    const StepFeature& feature = reader.features()[i];
    std::string& values = block->values[i];
    const DType dtype = feature.stored_dtype();
    if (!feature.is_wanted) continue;
    columns[nb::cast(feature.name)] =
        array(values.data(), dtype, std::ssize(values) / size_of(dtype));
  }
  return nb::make_tuple(array(block->lengths.data(), DType::kInt64, std::ssize(block->lengths)),
                        columns);
}

}  // namespace

void bind_rlds(nb::module_& module) {
  nb::class_<StepReader>(module, "StepReader")
      .def("__init__", &open_steps)
      .def("__iter__", [](nb::object self) { return self; })
      .def("__next__", &next_steps);
}

}  // namespace stepform::python
