#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <fnmatch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/exception.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "host/io/json_file.hpp"
#include "host/message.hpp"
#include "stepform/io.hpp"

namespace stepform::io {
namespace {

namespace fs = std::filesystem;
using host::fail;

bool is_lerobot(const fs::path& folder) { return fs::exists(folder / "meta" / "info.json"); }

bool is_hidden(const std::string& name) { return name.starts_with('.') || name.starts_with('_'); }

/// The files that the `data_path` of a LeRobot folder names.
std::vector<fs::path> dataset_files(const fs::path& folder) {
  const std::string name = (folder / "meta" / "info.json").string();
  const nlohmann::json info = read_json(name);
  if (!info.is_object()) fail<DataError>(name, ": this is not a JSON object");
  const bool is_given = info.contains("data_path") && info["data_path"].is_string();
  const fs::path pattern =
      lerobot_files(is_given ? info["data_path"].get<std::string>() : "", name);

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
  return found;
}

std::vector<fs::path> parquet_files(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  if (is_lerobot(path)) return dataset_files(path);
  std::vector<fs::path> files;
  for (auto entry = fs::recursive_directory_iterator(path); entry != end(entry); ++entry) {
    const std::string name = entry->path().filename().string();
    if (is_hidden(name)) {
      entry.disable_recursion_pending();
    } else if (is_lerobot(entry->path())) {
      fail<DataError>(path.string(), ": this holds the LeRobot dataset ", name,
                      "; name one at a time");
    } else if (name.ends_with(".parquet") && !entry->is_directory()) {
      files.push_back(entry->path());
    }
  }
  if (files.empty()) fail<DataError>(path.string(), ": there is no *.parquet file in this folder");
  std::ranges::sort(files);
  return files;
}

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

/// Parquet's own numbers for the leaf columns that the reader needs.
std::vector<int> wanted_leaves(const parquet::arrow::FileReader& file, const ReadOptions& options,
                               const std::string& name) {
  std::vector<std::string> names;
  for (const auto& field : file.manifest().schema_fields) names.push_back(field.field->name());
  const Columns columns = select_columns(names, options, name);
  std::vector<int> leaves;
  for (const auto& field : file.manifest().schema_fields) {
    const auto has_it = [&](const std::vector<std::string>& wanted) {
      return std::ranges::count(wanted, field.field->name()) > 0;
    };
    if (has_it(columns.actions) || has_it(columns.state) || has_it(columns.keys)) {
      add_leaves(field, leaves);
    }
  }
  return leaves;
}

void read_file(const std::string& name, const ReadOptions& options, EpisodeReader& reader) try {
  reader.begin_source(name);
  PARQUET_ASSIGN_OR_THROW(const auto input, arrow::io::ReadableFile::Open(name));
  PARQUET_ASSIGN_OR_THROW(const auto file,
                          parquet::arrow::OpenFile(input, arrow::default_memory_pool()));
  std::vector<int> row_groups(file->num_row_groups());
  std::iota(row_groups.begin(), row_groups.end(), 0);
  // The row groups are asked, since some writers leave the file's own count at 0.
  const auto metadata = file->parquet_reader()->metadata();
  const auto is_empty = [&](int group) { return metadata->RowGroup(group)->num_rows() == 0; };
  if (std::ranges::all_of(row_groups, is_empty)) return;
  PARQUET_ASSIGN_OR_THROW(
      auto batches, file->GetRecordBatchReader(row_groups, wanted_leaves(*file, options, name)));
  ArrowArrayStream stream{};
  PARQUET_THROW_NOT_OK(arrow::ExportRecordBatchReader(std::move(batches), &stream));
  reader.append(&stream);
} catch (const parquet::ParquetException& error) {
  fail<DataError>(name, ": cannot be read as Parquet: ", error.what());
}

}  // namespace

Episodes read_episodes(const fs::path& path, const ReadOptions& options) try {
  EpisodeReader reader(options);
  for (const fs::path& file : parquet_files(path)) read_file(file.string(), options, reader);
  return reader.finish();
} catch (const fs::filesystem_error& error) {
  fail<DataError>(error.path1().empty() ? path.string() : error.path1().string(), ": ",
                  error.code().message());
}

}  // namespace stepform::io
