#pragma once

#include <cstdint>
#include <vector>

#include "host/reader/stored_rows.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {

/// A file in which rows are sorted into shards, each of which keeps the order of its rows.
///
/// The shards' sizes are known, so each has a fixed place, and this holds nothing per row.
class Spill {
 public:
  /// The bytes that a row takes in the file, beside its values.
  static constexpr std::int64_t kKeyBytes = 48;

  Spill(int descriptor, const std::vector<ShardPlan>& shards);

  /// Adds rows that are on the host. Throws `DataError` for one that no shard has room for.
  void write(const StoredRows& rows);

  /// Throws `DataError` unless all its rows have been written.
  StoredRows read(std::int64_t shard) const;

 private:
  struct Shard {
    ShardPlan plan;
    std::int64_t first = 0;  // The rows of the shards before it.
    std::int64_t written = 0;
  };
  /// Where in the file a shard's row has each of its parts.
  struct Places {
    std::int64_t key;
    std::int64_t actions;
    std::int64_t state;
  };

  std::size_t shard_of(const Run& run) const;
  Places places(const Shard& shard, std::int64_t row) const;

  int descriptor_;
  std::vector<Shard> shards_;
  std::int64_t action_width_ = 0;
  std::int64_t state_width_ = 0;
  bool has_index_ = true;
};

}  // namespace stepform::host
