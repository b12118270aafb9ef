#pragma once

// A tree of arrays, as HDF5, Zarr and .npz hold them, whichever library opens it. Paths are joined
// with "/". A folder is "", or a group's path and a "/".

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "stepform/array.hpp"

namespace stepform::recordings {

using Names = std::vector<std::string>;
using std::int64_t;

class StoredArray {
 public:
  virtual ~StoredArray() = default;

  /// `first` is the first row of a chunk. Booleans come as bytes. The values may be unaligned.
  virtual Array read(int64_t first, int64_t stop) const = 0;
  /// Whether a part was never stored, so that a fill value is read in its place.
  virtual bool has_holes() const = 0;

  int64_t rows() const { return shape[0]; }
  Dims row_shape() const { return {shape.begin() + 1, shape.end()}; }
  int64_t row_bytes() const;
  bool is_vector() const { return row_bytes() == size_of(dtype); }
  Array whole() const { return rows() > 0 ? read(0, rows()) : Array(DType::kUInt8, {0}); }

  Dims shape;
  DType dtype = DType::kFloat32;
  int64_t chunk_rows = 1;  ///< The rows that are decoded together.
};

/// What stands at a path: an array that can be a column, a refusal, a group, or nothing.
struct Node {
  std::shared_ptr<const StoredArray> array{};
  std::string refusal{};          ///< The rest of a sentence that starts with its name.
  bool may_hold_numbers = false;  ///< So that passing over it in silence would lose them.
  bool is_group = false;
  int64_t rows = -1;  ///< Of any array, also one that is refused.

  bool is_leaf() const { return array || !refusal.empty(); }
};

using Leaves = std::vector<std::pair<std::string, Node>>;

/// Why an array of numbers cannot be a column. Empty if it can.
std::string refusal_of(const Dims& shape, DType dtype);

class Tree {
 public:
  virtual ~Tree() = default;

  virtual Node node(const std::string& path) const = 0;
  virtual Names children(const std::string& folder) const = 0;

  /// What lies under a group, the nearest first, by paths from there. It may stop early.
  Leaves leaves(const std::string& folder) const;
  /// Whether the tree is large enough on disk for what the array declares.
  bool could_hold(const StoredArray& array) const;
  void check_size(const std::string& path, const StoredArray& array) const;
  /// The array at `path`, which must have one value in each row, and can be read whole.
  std::shared_ptr<const StoredArray> vector(const std::string& path) const;

  [[noreturn]] void fail_unknown_layout(const std::string& expected) const;
  /// Refuses the array, if it has holes.
  void refuse_holes(const std::string& path, const StoredArray& array) const;

  std::string name;         ///< For messages.
  std::string location;     ///< Its file or folder.
  int64_t block_bytes = 0;  ///< How much of a column is best read in one call.
  Names accepted;           ///< The causes of refusal that the user has accepted.
};

}  // namespace stepform::recordings
