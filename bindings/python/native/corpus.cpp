// host/corpus. A kind of file is its name, and "" is any kind, or an unknown one.

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/location.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "host/corpus/arrow_columns.hpp"
#include "host/corpus/kept_rows.hpp"
#include "host/corpus/path_numbers.hpp"
#include "host/corpus/pickle_layout.hpp"
#include "host/corpus/units.hpp"
#include "host/corpus/urls.hpp"
#include "host/recordings/optional_columns.hpp"

namespace stepform::python {
namespace {

using KindedFiles = std::vector<std::pair<Location, std::string>>;

corpus::MaybeKind file_kind(const std::string& name) {
  const auto* const found = std::ranges::find(corpus::kKindNames, name);
  if (found == corpus::kKindNames.end()) return std::nullopt;
  return static_cast<corpus::FileKind>(found - corpus::kKindNames.begin());
}

std::vector<Location> as_locations(const corpus::Names& paths) {
  std::vector<Location> locations;
  for (const std::string& path : paths) locations.push_back({path});
  return locations;
}

/// `_STORAGE` of corpus/_builtin.py.
class PythonStorage final : public corpus::Storage {
 public:
  explicit PythonStorage(nb::handle storage) : storage_(storage) {}

  std::vector<corpus::Entry> entries(const std::string& url, bool is_listed) const override {
    std::vector<corpus::Entry> found;
    for (const nb::handle entry : ask("entries", url, is_listed)) {
      found.push_back({nb::cast<Location>(entry[0]), nb::cast<bool>(entry[1])});
    }
    return found;
  }
  bool has_file(const std::string& url) const override { return !ask("read_bytes", url).is_none(); }
  corpus::Names glob(const std::string& pattern) const override {
    const auto paths = nb::cast<std::vector<Location>>(ask("glob", pattern));
    return {paths.begin(), paths.end()};
  }
  Value json(const std::string& file) const override { return json_value(ask("json_at", file)); }
  bool holds_frames(const std::string& pickle) const override {
    return nb::cast<bool>(ask("holds_frames", pickle));
  }
  std::vector<std::size_t> fingerprints(const std::string& path,
                                        corpus::FileKind kind) const override {
    return nb::cast<std::vector<std::size_t>>(ask("fingerprints", path, kind_name(kind)));
  }
  std::string sha256(const std::string& text) const override {
    return nb::cast<std::string>(ask("sha256", text));
  }
  void log(const std::string& message) const override { ask("log", message); }
  void check_interrupt() const override {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  template <class... More>
  nb::object ask(const char* method, const std::string& location, const More&... more) const {
    return storage_.attr(method)(Location{location}, more...);
  }

  nb::handle storage_;
};

std::pair<KindedFiles, std::vector<Location>> find_data(const Location& location,
                                                        const std::string& only,
                                                        bool opens_datasets, nb::handle callbacks) {
  const PythonStorage storage(callbacks);
  const corpus::Found found = corpus::search(location, opens_datasets, storage);
  KindedFiles files;
  for (const auto& [file, kind] : corpus::data_files(found, file_kind(only), location, storage)) {
    files.emplace_back(Location{file}, kind ? kind_name(*kind) : "");
  }
  return {std::move(files), as_locations(found.datasets)};
}

nb::object shard_of(const corpus::FileUnit& unit) {
  if (unit.shard == nullptr) return nb::none();
  const nb::dict features;
  for (const auto& [name, dtype, encoding, row] : unit.dataset->features) {
    features[nb::cast(name)] = nb::make_tuple(to_string(dtype), encoding, row);
  }
  return nb::make_tuple(features, unit.shard->first_episode, unit.shard->end_episode);
}

nb::list file_units(const KindedFiles& files, const std::string& only,
                    std::optional<std::string> split, corpus::Names accept, nb::handle storage) {
  std::vector<corpus::FoundFile> found;
  found.reserve(files.size());
  for (const auto& [file, kind] : files) found.push_back({file, file_kind(kind)});
  const corpus::UnitOptions options{file_kind(only), std::move(split), std::move(accept)};
  nb::list units;
  for (const corpus::FileUnit& unit : corpus::units_of(found, options, PythonStorage(storage))) {
    units.append(nb::make_tuple(Location{unit.key}, Location{unit.location}, kind_name(unit.kind),
                                nb::make_tuple(Location{unit.series}, unit.number),
                                shard_of(unit)));
  }
  return units;
}

void bind_urls(nb::module_& module) {
  const auto bind = [&](const char* name, std::string (*function)(std::string_view)) {
    module.def(name, [function](const Location& text) { return Location{function(text)}; });
  };
  bind("without_user", corpus::without_user);
  bind("without_secrets", corpus::without_secrets);
  bind("suffix_of", corpus::suffix_of);
  bind("folder_of", corpus::folder_of);
  module.def("is_url", [](const Location& location) { return corpus::is_url(location); });
  module.def("without_secrets_of", [](const Location& url, const Location& message) {
    return Location{corpus::without_secrets_of(url, message)};
  });
  module.def("inside", [](const Location& folder, const Location& name) {
    return Location{corpus::joined(folder, name)};
  });
}

void bind_search(nb::module_& module) {
  using namespace nb::literals;
  module.attr("ZARR_METADATA") =
      corpus::Names(corpus::kZarrMetadata.begin(), corpus::kZarrMetadata.end());
  module.def("find_data", &find_data);
  module.def("file_units", &file_units, "files"_a, "only"_a, "split"_a.none(), "accept"_a,
             "storage"_a);
  module.def("matching_urls", [](const Location& url, const Location& pattern, nb::handle storage) {
    return as_locations(corpus::matching_urls(url, pattern, PythonStorage(storage)));
  });
  module.def("looked_for",
             [](const std::string& only) { return corpus::looked_for(file_kind(only)); });
  module.def("kind_to_read", [](const Location& file, const std::string& only) {
    return kind_name(corpus::kind_to_read(corpus::kind_by_suffix(file), file_kind(only)));
  });
  module.def("why_unreadable", [](const nb::bytes& start, const Location& name,
                                  const std::string& kind, const Location& reason) {
    return Location{corpus::why_unreadable({start.c_str(), start.size()}, name,
                                           file_kind(kind).value(), reason)};
  });
  module.def("fail_split", [](const Location& name) { corpus::fail_split(name); });
}

void bind_paths(nb::module_& module) {
  module.def("episode_in_template", [](const Location& data_path, const Location& path) {
    return corpus::episode_in_template(data_path, path);
  });
  module.def("episode_in_partition", [](const Location& path) {
    const auto found = corpus::episode_in_partition(path);
    return found ? nb::object(nb::make_tuple(Location{found->series}, found->number)) : nb::none();
  });
  module.def(
      "check_counted_files", [](const std::vector<std::pair<std::string, Location>>& files,
                                std::vector<std::int64_t> episodes, const corpus::Names& accept) {
        corpus::check_counted_files({files.begin(), files.end()}, std::move(episodes), accept);
      });
  using StampedPath = std::tuple<Location, std::uint64_t, std::string, bool>;
  module.def("second_paths", [](const std::vector<StampedPath>& paths) {
    std::vector<corpus::LocalFile> files;
    files.reserve(paths.size());
    for (const auto& [path, inode, state, is_lerobot] : paths)
      files.push_back({path, inode, state, is_lerobot});
    return corpus::second_paths(files);
  });
}

void bind_pickle_layout(nb::module_& module) {
  using namespace nb::literals;
  using corpus::Names, corpus::PickledRecords, corpus::PickleLayout;
  nb::class_<PickledRecords>(module, "PickledRecords")
      .def(nb::init<decltype(PickledRecords::first), decltype(PickledRecords::shapes),
                    decltype(PickledRecords::numbers), std::int64_t, bool, bool>());
  nb::class_<PickleLayout>(module, "PickleLayout")
      .def(nb::init<std::string, Names, Names, Names, std::optional<bool>>(), "name"_a, "named"_a,
           "beside"_a, "accept"_a, "says_episodes"_a.none())
      .def("readable", &PickleLayout::readable)
      .def("are_episodes", &PickleLayout::are_episodes)
      .def("frames_of", &PickleLayout::frames_of);
  module.def("is_optional", &recordings::is_optional);
}

template <class Struct>
Struct* arrow_struct(const nb::object& capsule, const char* name) {
  void* const pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (pointer == nullptr) throw nb::python_error();
  return static_cast<Struct*>(pointer);
}

void bind_arrow_columns(nb::module_& module) {
  module.def("schema_columns", [](nb::handle schema) {
    const nb::object capsule = schema.attr("__arrow_c_schema__")();
    nb::list columns;
    for (const auto& own : corpus::columns_of(*arrow_struct<ArrowSchema>(capsule, "arrow_schema")))
      columns.append(nb::make_tuple(own.name, own.is_field, own.is_numeric));
    return columns;
  });
  module.def("kept_rows", &corpus::kept_rows);
  module.def("stored_leaves", [](const corpus::Names& columns, const corpus::Names& top,
                                 const std::vector<corpus::Names>& paths) {
    const corpus::StoredLeaves found = corpus::stored_leaves(columns, top, paths);
    return nb::make_tuple(found.columns, found.has_fields, found.leaves);
  });
  module.def("column_shapes", [](nb::handle table, const corpus::Names& columns) {
    const nb::object capsule = table.attr("__arrow_c_stream__")();
    auto* const stream = arrow_struct<ArrowArrayStream>(capsule, "arrow_array_stream");
    nb::list shapes;
    for (const auto& [shape, is_finer] : corpus::column_shapes(stream, columns))
      shapes.append(nb::make_tuple(nb::tuple(nb::cast(shape)), is_finer));
    return shapes;
  });
}

}  // namespace

void bind_corpus(nb::module_& module) {
  bind_urls(module);
  bind_search(module);
  bind_paths(module);
  bind_pickle_layout(module);
  bind_arrow_columns(module);
}

}  // namespace stepform::python
