#include <deque>
#include <set>

#include "host/corpus/arrow_columns.hpp"
#include "host/reader/arrow/stream.hpp"
#include "host/reader/arrow/value_type.hpp"

namespace stepform::corpus {
namespace {

bool is_list_format(string_view format) {
  return format == "+l" || format == "+L" || format.starts_with("+w:");
}

/// That of the values inside any lists and dictionaries.
string_view value_format(const ArrowSchema& type) {
  if (type.dictionary != nullptr) return value_format(*type.dictionary);
  const string_view format = type.format;
  const bool has_values = is_list_format(format) || format.starts_with("+v") || format == "+r";
  return has_values ? value_format(*type.children[type.n_children - 1]) : format;
}

/// Whether the first parts of a path, joined with dots, are the column.
bool lies_under(const Names& path, string_view column) {
  for (const std::string& part : path) {
    if (column == part) return true;
    if (!column.starts_with(part + ".")) return false;
    column.remove_prefix(part.size() + 1);
  }
  return false;
}

bool is_null_at(const ArrowArray& array, int64_t index) {
  return array.null_count != 0 && array.n_buffers > 0 && array.buffers[0] != nullptr &&
         !host::bit_at(array.buffers[0], array.offset + index);
}

/// Follows each list to its first element.
std::vector<int64_t> shape_at(const ArrowSchema* type, const ArrowArray* array, int64_t index) {
  std::vector<int64_t> shape;
  while (is_list_format(type->format) && !is_null_at(*array, index)) {
    const string_view format = type->format;
    const auto start_of = [&](int64_t list) -> int64_t {
      if (format == "+l") return host::element_at<std::int32_t>(array->buffers[1], list);
      if (format == "+L") return host::element_at<int64_t>(array->buffers[1], list);
      return list * integer_in(format.substr(3)).value_or(0);
    };
    const int64_t first = start_of(array->offset + index);
    if (shape.emplace_back(start_of(array->offset + index + 1) - first) == 0) break;
    index = first;
    type = type->children[0];
    array = array->children[0];
  }
  return shape;
}

}  // namespace

std::vector<SchemaColumn> columns_of(const ArrowSchema& schema) {
  std::vector<SchemaColumn> columns;
  std::set<std::string> taken;
  for (std::deque<std::pair<std::string, const ArrowSchema*>> structs{{"", &schema}};
       !structs.empty(); structs.pop_front()) {
    const auto& [above, parent] = structs.front();
    for (int64_t i = 0; i < parent->n_children; ++i) {
      const ArrowSchema& type = *parent->children[i];
      const std::string name = above + (type.name == nullptr ? "" : type.name);
      const string_view format = value_format(type);
      const bool is_numeric = format.size() == 1 && format.find_first_of("nbcCsSiIlLefg") == 0;
      const bool is_field = parent != &schema;
      if (taken.insert(name).second || !is_field) columns.push_back({name, is_field, is_numeric});
      if (string_view(type.format) == "+s") structs.emplace_back(name + ".", &type);
    }
  }
  return columns;
}

StoredLeaves stored_leaves(const Names& columns, const Names& top,
                           const std::vector<Names>& paths) {
  StoredLeaves found;
  for (const std::string& column : columns) {
    if (!contains(top, column)) {
      const auto holds_it = [&](const std::string& other) {
        return column.starts_with(other + ".");
      };
      if (std::ranges::any_of(columns, holds_it)) continue;
      found.has_fields = true;
    }
    found.columns.push_back(column);
    for (int64_t place = 0; place < std::ssize(paths); ++place) {
      if (lies_under(paths[place], column)) found.leaves.push_back(place);
    }
  }
  return found;
}

std::vector<RowShape> column_shapes(ArrowArrayStream* table, const Names& columns) {
  host::BatchStream stream(table, "the first rows");
  std::vector<RowShape> found(columns.size());
  std::vector<bool> is_known(columns.size());
  while (const ArrowArray* batch = stream.next()) {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const int64_t position = stream.position(columns[i]);
      const ArrowSchema* const type = stream.schema().children[position];
      const ArrowArray* const array = batch->children[position];
      found[i].is_finer_than_float = !contains(std::array{"f", "e", "b"}, value_format(*type));
      for (int64_t row = batch->offset; !is_known[i] && row < batch->offset + batch->length;
           ++row) {
        is_known[i] = !is_list_format(type->format) || !is_null_at(*array, row);
        if (auto shape = shape_at(type, array, row); !shape.empty())
          found[i].shape = std::move(shape);
      }
    }
    if (std::ranges::count(is_known, false) == 0) break;
  }
  return found;
}

}  // namespace stepform::corpus
