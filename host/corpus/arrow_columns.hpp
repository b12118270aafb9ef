#pragma once

// What an Arrow schema, and a table's first rows, say of its columns.

#include <arrow/c/abi.h>

#include "host/corpus/text.hpp"

namespace stepform::corpus {

struct SchemaColumn {
  std::string name;  ///< A struct's field is named with dots.
  bool is_field;
  bool is_numeric;  ///< So is one of only nulls, whose writer could not tell its type.
};

/// The columns, and then the fields of their structs, level by level. A field is left out if its
/// name is taken.
std::vector<SchemaColumn> columns_of(const ArrowSchema& schema);

struct RowShape {
  std::vector<int64_t> shape{1};  ///< The lengths of its lists, in the first row that is not null.
  bool is_finer_than_float = false;
};

/// Of some columns of a table whose arrays are valid, whatever values they have. It releases the
/// stream.
std::vector<RowShape> column_shapes(ArrowArrayStream* table, const Names& columns);

}  // namespace stepform::corpus
