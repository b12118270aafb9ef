#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <fnmatch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/exception.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <regex>
#include <set>
#include <vector>

#include "host/io/json_file.hpp"
#include "host/layout/pool.hpp"
#include "host/layout/record.hpp"
#include "host/message.hpp"
#include "host/reader/episode_hints.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/io.hpp"
#include "stepform/recipe.hpp"

namespace stepform::io {
namespace {

namespace fs = std::filesystem;
using host::fail;

bool is_lerobot(const fs::path& folder) { return fs::exists(folder / "meta" / "info.json"); }

bool is_hidden(const std::string& name) { return name.starts_with('.') || name.starts_with('_'); }

constexpr const char* kOnlyPython = ", which only the Python package reads";

/// A file to read, and where it belongs.
struct File {
  fs::path path;
  SourceOptions source{};
};

/// The parts of a name such as `ep_2.parquet`: before its number, the number, and after it.
std::optional<std::array<std::string, 3>> episode_in_name(const fs::path& file) {
  static const std::regex pattern(
      R"(((?:.*[^a-z])?(?:episode|ep|demo|traj|trajectory)[_-]?)([0-9]{1,18})(\.\w+))",
      std::regex::icase);
  const std::string name = file.filename().string();
  std::smatch found;
  if (!std::regex_match(name, found, pattern)) return std::nullopt;
  return std::array{found.str(1), found.str(2), found.str(3)};
}

/// A key that sorts paths with 2 before 10.
fs::path by_numbers(const fs::path& path) {
  constexpr std::size_t kDigits = 20;
  const std::string text = path.string();
  std::string padded;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = std::min(text.find_first_not_of("0123456789", at), text.size());
    if (end > at) padded.append(kDigits - std::min(kDigits, end - at), '0');
    padded.append(text, at, end + 1 - at);
    at = end + 1;
  }
  return padded;
}

/// The files that the `data_path` of a LeRobot folder names.
std::vector<File> dataset_files(const fs::path& folder, const nlohmann::json& info) {
  const std::string name = (folder / "meta" / "info.json").string();
  if (!info.is_object()) fail<DataError>(name, ": this is not a JSON object");
  const bool is_given = info.contains("data_path") && info["data_path"].is_string();
  const std::string data_path = is_given ? info["data_path"].get<std::string>() : "";
  const fs::path pattern = lerobot_files(data_path, name);

  std::vector<fs::path> found{folder};
  for (const fs::path& part : pattern.lexically_normal()) {
    std::vector<fs::path> inner;
    for (const fs::path& parent : found) {
      if (!fs::is_directory(parent)) continue;
      for (const fs::path& entry : fs::directory_iterator(parent)) {
        if (fnmatch(part.c_str(), entry.filename().c_str(), FNM_NOESCAPE | FNM_PERIOD) == 0) {
          inner.push_back(entry);
        }
      }
    }
    found = std::move(inner);
  }
  std::erase_if(found, [](const fs::path& file) { return is_hidden(file.filename()); });
  if (found.empty()) fail<DataError>(name, ": no file matches its data_path, ", pattern.string());
  std::ranges::sort(found);
  std::vector<File> files;
  for (const fs::path& path : found) {
    SourceOptions& source = files.emplace_back(File{path}).source;
    if (info.contains("fps") && info["fps"].is_number() && info["fps"] > 0) {
      source.fps = info["fps"].get<double>();
    }
    source.is_one_episode = data_path.find("{episode_index") != std::string::npos;
    const auto parts = source.is_one_episode ? episode_in_name(path) : std::nullopt;
    if (parts) source.number = std::stoll((*parts)[1]);
  }
  return files;
}

bool is_named_as_parquet(const std::string& name) {
  return name.ends_with(".parquet") || name.ends_with(".parq") || name.ends_with(".pq");
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::map<std::pair<fs::path, fs::path>, fs::path> by_order;
  std::set<std::pair<dev_t, ino_t>> seen;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != end(entry); ++entry) {
    const fs::path& path = entry->path();
    const std::string name = path.filename().string();
    if (is_hidden(name)) {
      entry.disable_recursion_pending();
    } else if (is_lerobot(path)) {
      fail<DataError>(folder.string(), ": this holds the LeRobot dataset ", name,
                      "; name one at a time");
    } else if (entry->is_symlink() && entry->is_directory()) {
      fail<DataError>(path.string(), ": this is a link to a folder", kOnlyPython);
    } else if (is_named_as_parquet(name) && !entry->is_directory()) {
      struct stat status{};
      if (stat(path.c_str(), &status) == 0 && status.st_ino != 0 &&
          !seen.emplace(status.st_dev, status.st_ino).second) {
        fail<DataError>(path.string(), ": this is one of several links to a file", kOnlyPython);
      }
      by_order.emplace(std::pair(by_numbers(path), path), path);
    }
  }
  if (by_order.empty()) {
    fail<DataError>(folder.string(), ": there is no *.parquet file in this folder");
  }
  std::vector<fs::path> paths;
  paths.reserve(by_order.size());
  for (const auto& [order, path] : by_order) paths.push_back(path);
  return paths;
}

/// Files such as `ep_2.parquet` are a series, with a numbering of its own in which none repeats.
std::vector<File> plain_files(const fs::path& place) {
  std::map<std::pair<fs::path, std::int64_t>, int> taken;
  std::map<std::pair<fs::path, int>, std::int64_t> datasets;
  std::vector<File> files;
  for (const fs::path& path : fs::is_directory(place) ? files_under(place) : std::vector{place}) {
    SourceOptions& source = files.emplace_back(File{path}).source;
    if (fs::absolute(path).string().find("/episode_index=") != std::string::npos) {
      fail<DataError>(path.string(), ": this is in a partitioned table", kOnlyPython);
    }
    if (const auto parts = episode_in_name(path)) {
      const fs::path series = path.parent_path() / ((*parts)[0] + "*" + (*parts)[2]);
      const std::int64_t number = std::stoll((*parts)[1]);
      const auto known =
          datasets.emplace(std::pair(series, taken[{series, number}]++), datasets.size() + 1);
      source = {.dataset = known.first->second, .number = number, .is_one_episode = true};
    }
  }
  return files;
}

/// Adds the names of a struct's fields, joined with dots.
void add_field_names(const arrow::Field& field, std::vector<std::string>& names) {
  if (field.type()->id() != arrow::Type::STRUCT) return;
  for (const auto& inner : field.Flatten()) {
    if (std::ranges::count(names, inner->name()) == 0) names.push_back(inner->name());
    add_field_names(*inner, names);
  }
}

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

/// Refuses a file of which Python would also read a field of a struct.
Columns wanted_columns(const parquet::arrow::FileReader& file, const ReadOptions& options,
                       const std::string& name) {
  std::vector<std::string> names;
  for (const auto& field : file.manifest().schema_fields) names.push_back(field.field->name());
  Columns columns = select_columns(names, options, name);
  for (const auto& field : file.manifest().schema_fields) add_field_names(*field.field, names);
  const Columns with_fields = select_columns(names, options, name);
  if (with_fields.keys != columns.keys || with_fields.state.empty() != columns.state.empty()) {
    fail<DataError>(name, ": its state or its episodes' ends lie in a struct", kOnlyPython);
  }
  return columns;
}

/// Parquet's own numbers for the leaf columns that the reader needs.
std::vector<int> wanted_leaves(const parquet::arrow::FileReader& file, const Columns& columns) {
  std::vector<int> leaves;
  for (const auto& field : file.manifest().schema_fields) {
    const auto has_it = [&](const std::vector<std::string>& wanted) {
      return std::ranges::count(wanted, field.field->name()) > 0;
    };
    // A `frame` may be a picture.
    const bool is_no_counter = host::hint_of(field.field->name()) == host::Hint::kStep &&
                               !arrow::is_primitive(field.field->type()->id());
    if (has_it(columns.actions) || has_it(columns.state) ||
        (has_it(columns.keys) && !is_no_counter)) {
      add_leaves(field, leaves);
    }
  }
  return leaves;
}

/// Refuses rows that are too wide from the footer, before they take any memory.
void check_widths(const parquet::FileMetaData& footer, const std::vector<int>& leaves,
                  const std::string& name) {
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    const auto rows = footer.RowGroup(group);
    for (const int leaf : leaves) {
      const auto column = rows->ColumnChunk(leaf);
      if ((column->num_values() - 1) / kMaxWidth < std::max<std::int64_t>(rows->num_rows(), 1))
        continue;
      fail<DataError>(name, ": column '", column->path_in_schema()->ToDotString(),
                      "': a row has more than ", kMaxWidth, " values");
    }
  }
}

std::unique_ptr<parquet::arrow::FileReader> opened(const std::string& name) {
  PARQUET_ASSIGN_OR_THROW(const auto input, arrow::io::ReadableFile::Open(name));
  PARQUET_ASSIGN_OR_THROW(auto file, parquet::arrow::OpenFile(input, arrow::default_memory_pool()));
  return file;
}

/// The wanted columns, with the widths that a file's footer shows. Unset if it has no rows.
std::optional<Layout> stored_layout(const std::string& name, const ReadOptions& options) try {
  const auto file = opened(name);
  const auto footer = file->parquet_reader()->metadata();
  for (int group = 0; group < footer->num_row_groups(); ++group) {
    const auto rows = footer->RowGroup(group);
    if (rows->num_rows() <= 0) continue;
    const Columns columns = wanted_columns(*file, options, name);
    check_widths(*footer, wanted_leaves(*file, columns), name);
    Layout layout;
    for (const Role role : host::kRoles) {
      for (const std::string& column : role == Role::kActions ? columns.actions : columns.state) {
        std::int64_t width = 0;
        for (const int leaf : wanted_leaves(*file, {{column}, {}, {}, {}})) {
          width += rows->ColumnChunk(leaf)->num_values() / rows->num_rows();
        }
        layout.columns(role).push_back({column, {width}});
      }
    }
    return layout;
  }
  return std::nullopt;
} catch (const parquet::ParquetException& error) {
  fail<DataError>(name, ": cannot be read as Parquet: ", error.what());
}

void read_file(const File& stored, const ReadOptions& options, EpisodeReader& reader) try {
  const std::string name = stored.path.string();
  reader.begin_source(name, stored.source);
  const auto file = opened(name);
  std::vector<int> row_groups(file->num_row_groups());
  std::iota(row_groups.begin(), row_groups.end(), 0);
  // The row groups are asked, since some writers leave the file's own count at 0.
  const auto metadata = file->parquet_reader()->metadata();
  const auto is_empty = [&](int group) { return metadata->RowGroup(group)->num_rows() == 0; };
  if (std::ranges::all_of(row_groups, is_empty)) return;
  const Columns columns = wanted_columns(*file, options, name);
  if (stored.source.is_one_episode && !stored.source.number &&
      std::ranges::count(columns.episodes, "episode_index") == 0) {
    fail<DataError>(name, ": its episode's number is in its path", kOnlyPython);
  }
  const std::vector<int> leaves = wanted_leaves(*file, columns);
  check_widths(*metadata, leaves, name);
  PARQUET_ASSIGN_OR_THROW(auto batches, file->GetRecordBatchReader(row_groups, leaves));
  ArrowArrayStream stream{};
  PARQUET_THROW_NOT_OK(arrow::ExportRecordBatchReader(std::move(batches), &stream));
  reader.append(&stream);
} catch (const parquet::ParquetException& error) {
  fail<DataError>(stored.path.string(), ": cannot be read as Parquet: ", error.what());
}

/// The files at a path, and a LeRobot folder's metadata.
struct Data {
  std::vector<File> files;
  std::vector<host::Metadata> metadata{};
};

Data data_at(const fs::path& path) try {
  if (!is_lerobot(path)) return {plain_files(path)};
  const nlohmann::json info = read_json(path / "meta" / "info.json");
  Data data{dataset_files(path, info)};
  Value modality;
  std::string problem;
  try {
    modality = value_of(read_json(path / "meta" / "modality.json"));
  } catch (const DataError& error) {
    problem = error.what();
  }
  data.metadata.emplace_back(path.string(), value_of(info), modality, problem);
  return data;
} catch (const ArgumentError& error) {
  fail<DataError>((path / "meta").string(), ": ", error.what());
} catch (const fs::filesystem_error& error) {
  fail<DataError>(error.path1().empty() ? path.string() : error.path1().string(), ": ",
                  error.code().message());
}

/// With the rate that their timestamps show, if they declare none.
std::pair<Episodes, std::optional<double>> read_data(const Data& data, const ReadOptions& options) {
  EpisodeReader reader(options);
  for (const File& file : data.files) read_file(file, options, reader);
  if (!data.metadata.empty() && !options.episodes) {
    data.metadata[0].check_frames(reader.frames(), options.accept);
  }
  Episodes episodes = reader.finish();
  const FrameRates rates = reader.rates();
  if (rates.usual && rates.other && !(options.resampling && options.resampling->fps)) {
    refuse("other_fps",
           host::message(rates.place, " has ", *rates.other, " fps, and the first data has ",
                         *rates.usual, ": bring them to one rate with a resampling"),
           options.accept);
  }
  return {std::move(episodes), rates.usual};
}

/// The data that a recipe was fitted to. Refuses one that was fitted through a function.
Layout fitted_layout(const Recipe& recipe, const std::vector<std::string>& accept) {
  if (recipe.provenance.empty()) return {.fps = recipe.fps};
  const host::Record record = host::Record::of(recipe);
  for (const auto& [function, name] : record.functions) {
    if (name.empty()) continue;  // Another tool made it, and does not say.
    refuse("other_reading",
           host::message("the recipe was fitted with ", function, "='", name,
                         "', which only the Python package runs: read the episodes there"),
           accept);
  }
  return record.layout;
}

}  // namespace

Episodes read_episodes(const fs::path& path, const ReadOptions& options) {
  return read_data(data_at(path), options).first;
}

Episodes read_episodes(const Recipe& recipe, const fs::path& path, ReadOptions options) {
  RecipeOptions asked = recipe.options;
  asked.accept.insert(asked.accept.end(), options.accept.begin(), options.accept.end());
  const Layout like = fitted_layout(recipe, asked.accept);
  Data data = data_at(path);
  const host::Pool pool(data.metadata, options.source_fps);
  const ColumnSpec columns = pool.stored_columns(asked);
  options.actions = columns.actions;
  options.state = columns.state;
  options.accept = asked.accept;
  options.resampling = resampling_of(asked);

  Orders orders;
  for (const File& file : data.files) {
    const std::optional<Layout> stored = stored_layout(file.path.string(), options);
    if (!stored) continue;
    orders = pool.layout(*stored, asked, like, "the recipe").orders[0];
    break;
  }
  for (File& file : data.files) {
    file.source.action_order = orders[Role::kActions];
    file.source.state_order = orders[Role::kState];
  }
  auto [episodes, fps] = read_data(data, options);
  const Layout measured = Layout{.fps = fps, .fps_is_measured = true}.at_rate(asked.fps);
  check_rates(measured, like, asked, path.string(), "the recipe");
  return std::move(episodes);
}

}  // namespace stepform::io
