#pragma once

// The wanted rows of a tree of arrays, a block at a time.

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <variant>

#include "host/recordings/layout.hpp"

namespace stepform::recordings {

/// Reads whole chunks of an array, and keeps the last, so that none is decoded twice.
class Cursor {
 public:
  Cursor(std::shared_ptr<const StoredArray> array, int64_t block_bytes)
      : array_(std::move(array)), block_rows_(block_bytes / array_->row_bytes()) {}

  const StoredArray& array() const { return *array_; }
  /// Holds row `first`, and reads no chunk from `stop` on. Returns the end of the rows that it
  /// holds.
  int64_t load(int64_t first, int64_t stop);
  /// Some of the rows that it holds.
  Array rows(int64_t first, int64_t count) const;

 private:
  std::shared_ptr<const StoredArray> array_;
  int64_t block_rows_;
  Array held_;
  int64_t first_ = 0;
  int64_t end_ = 0;
};

struct Request {
  /// From the layout's own default actions and state, and the other columns, those to read.
  /// Throws `DataError` if one is missing.
  std::function<Names(const Names& actions, const Names& state, const Names& others)> select;
  Names named;    ///< Those that it may look for beside the usual ones, the first action first.
  bool is_final;  ///< Whether, short of an error, it needs to be told of no others.
  std::optional<std::vector<int64_t>> episodes;  ///< Sorted.
};

struct Batch {
  std::vector<std::pair<std::string, Array>> columns;
  int64_t rows = 0;
};

/// One reading of a tree. An episode is as long as its first column of actions, the lead.
class Extraction {
 public:
  /// Some rows, or the number of rows that were passed over as having none of the episodes.
  using Part = std::variant<int64_t, Batch>;

  /// The tree and the layout must outlive it.
  Extraction(const Tree& tree, const Layout& layout, Request request);

  std::optional<Part> next();

 private:
  Names select();
  Names select_among_found() const;
  Node find(const std::string& column);
  bool is_optional(const std::string& column) const;

  std::shared_ptr<const StoredArray> array(const std::string& folder, const std::string& column);
  /// Makes a cursor for each column, and returns the lead's rows.
  int64_t open(const std::string& folder);
  void refuse_stacked(const std::string& folder, const Dims& lead) const;
  void refuse_times(const Node& times) const;
  void refuse_holes(const std::string& folder) const;
  void check_ends(int64_t rows) const;

  /// These move to the next rows to read, and return false after the last.
  bool next_folder();
  bool next_run();
  void read_block();
  Array episode_numbers(int64_t count) const;
  void flush();

  const Tree& tree_;
  const Layout& layout_;
  Request request_;

  std::string first_;  // The folder whose arrays decide the columns.
  Leaves found_;       // What it holds.
  Names absent_;       // What it has turned out not to hold.
  Names state_;        // The layout's default, if it is there.
  std::string lead_;
  Names usual_columns_;
  Names columns_;  // Of the current folder.
  bool adds_numbers_ = false;
  std::map<std::string, Dims> row_shapes_;

  std::size_t place_ = 0;  // Of the next folder, or of the next of the layout's ends.
  std::vector<Cursor> cursors_;
  int64_t row_ = 0;
  int64_t stop_ = 0;
  std::vector<Batch> held_;  // Short episodes share a batch, which has a fixed cost.
  int64_t held_bytes_ = 0;
  std::deque<Part> ready_;
  bool is_done_ = false;
};

/// The columns that hold numbers, less those that plainly have no row for each frame. Nothing if
/// there are no frames.
std::optional<Names> numeric_columns(const Tree& tree, const Layout& layout);

/// Hashes of the first episodes' actions: of all of them, and of each that is not constant. Two
/// trees that share one hold the same episodes. A tree of one episode has none.
std::vector<std::size_t> fingerprints(const Tree& tree, const Layout& layout);

struct RowGroup {
  int64_t rows;
  int64_t first_episode;
  int64_t last_episode;
};

/// Stretches of rows that can be read alone. None unless the episodes share their arrays.
std::vector<RowGroup> row_groups(const Layout& layout);

}  // namespace stepform::recordings
