#pragma once

#include <arrow/c/abi.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/reader/arrow/stream.hpp"
#include "host/reader/arrow/value_type.hpp"

namespace stepform::host {

/// Consecutive rows of a record batch.
struct BatchRows {
  const ArrowArray& batch;
  std::int64_t first;
  std::int64_t count;
  std::int64_t source_row;  ///< The number of the first one in its source, for errors.

  /// `rows` of them, after the first `skipped`.
  BatchRows part(std::int64_t skipped, std::int64_t rows) const {
    return {batch, first + skipped, rows, source_row + skipped};
  }
};

/// Reads one column of a stream's batches: numbers or booleans, plain or dictionary-encoded, alone
/// or in lists. Nested lists are flattened. Nulls and ragged rows throw `DataError`.
class Column {
 public:
  /// `schema` is the stream's, and `position` the column's place in it. With `may_be_time`, times
  /// and durations are numbers, in their own unit.
  Column(const ArrowSchema& schema, std::int64_t position, const std::string& name,
         const std::string& source, bool may_be_time = false);

  /// The column `name`, if the stream has just one, and that holds numbers.
  static std::optional<Column> if_usable(const BatchStream& stream, const std::string& name,
                                         const std::string& source, bool may_be_time = false);

  /// The source and the column, as errors name them.
  const std::string& label() const { return label_; }

  /// Whether its type has values that float32 must round.
  bool is_finer_than_float() const {
    return type_.dtype != DType::kFloat32 && size_of(type_.dtype) >= 4;
  }

  /// Whether its type declares that each row is one tensor.
  bool is_tensor() const { return is_tensor_; }

  /// Values per row. For lists of no fixed size, the first row that is read decides.
  std::int64_t width(const BatchRows& rows);

  /// The lengths of a row's lists, outermost first, once a row has been read.
  std::vector<std::int64_t> shape() const;

  /// Refuses rows of any other width from now on.
  void expect_width(std::int64_t width) { expected_width_ = width; }

  /// Writes each row's values `stride` elements after those of the row before, as `float` or
  /// as `double`.
  template <class T>
  void read(const BatchRows& rows, T* out, std::int64_t stride);

  /// Reads a column of one whole number per row.
  void read_integers(const BatchRows& rows, std::int64_t* out);

 private:
  struct Level {
    int offset_bytes;   ///< 4 or 8, or 0 in a fixed-size list.
    std::int64_t size;  ///< -1 until the first row is seen.
  };

  /// The values of some rows: `count` elements of `array` from physical position `first`.
  struct Values {
    const ArrowArray* array;
    std::int64_t first;
    std::int64_t count;
  };

  void check_array(const ArrowArray* array, std::int64_t buffers, std::int64_t children) const;
  Values locate(const BatchRows& rows);
  template <class Offset>
  std::int64_t check_lengths(Level& level, const Values& lists, const BatchRows& rows) const;
  void refuse_nulls(const Values& values, const BatchRows& rows) const;
  template <class T>
  void convert(const Values& values, const BatchRows& rows, T* out, std::int64_t stride) const;
  /// Fails at the row that holds element `index` of `values`.
  [[noreturn]] void fail_at(const Values& values, std::int64_t index, const BatchRows& rows,
                            const std::string& problem) const;

  std::int64_t position_;
  std::string label_;
  std::vector<Level> levels_;  // Outermost first.
  bool all_null_ = false;
  bool is_tensor_ = false;
  ValueType type_;
  std::optional<ValueType> dictionary_index_;
  std::vector<std::int64_t> order_;  // See `tensor_order`.
  std::optional<std::int64_t> expected_width_;
};

}  // namespace stepform::host
