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

struct StoredLeaves {
  Names columns;                ///< Less the fields of structs that are read whole.
  bool has_fields = false;      ///< Whether any has to be lifted out of a struct.
  std::vector<int64_t> leaves;  ///< The places of the stored columns that make them up.
};

/// What to read of a Parquet file for some `columns`. It has the columns `top`, and stores a leaf
/// at each of `paths`.
StoredLeaves stored_leaves(const Names& columns, const Names& top, const std::vector<Names>& paths);

struct RowShape {
  std::vector<int64_t> shape{1};  ///< The lengths of its lists, in the first row that is not null.
  bool is_finer_than_float = false;
};

/// Of some columns of a table whose arrays are valid, whatever values they have. It releases the
/// stream.
std::vector<RowShape> column_shapes(ArrowArrayStream* table, const Names& columns);

}  // namespace stepform::corpus
