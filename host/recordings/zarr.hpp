#pragma once

// What is judged of a Zarr store before the zarr library sees it, so that the library never meets
// an image's codec or a pickle.

#include <map>
#include <set>
#include <string_view>

#include "host/recordings/tree.hpp"
#include "stepform/value.hpp"

namespace stepform::recordings {

/// An array, as its .zarray or zarr.json declares it.
class ZarrArray {
 public:
  /// `format` is 2 or 3. Throws `ArgumentError` if the metadata is damaged.
  ZarrArray(const Value& metadata, int format);

  /// The keys of the chunks that hold a row, and the same rows beside it.
  Names keys_of(int64_t row) const;
  /// Throws `ArgumentError` for a chunk that was cut short, whose end Blosc would make up.
  void check_chunk(const std::string& key, std::string_view contents) const;

  std::vector<int64_t> shape;
  std::string dtype;  ///< As NumPy names it. "O" if it is not a plain one.
  int64_t chunk_rows = 1;
  std::string refusal;  ///< Why it must not be decoded, if a codec could run code.
  /// Whether a chunk is whole rows, as its compressor gives them.
  bool has_whole_rows = false;

 private:
  void read_key_encoding(const Value& encoding);

  std::vector<int64_t> chunk_;
  std::string key_prefix_;
  std::string separator_ = ".";
  bool is_blosc_ = false;
};

/// The folders of a zip that holds one store, which may lie in one of them.
class ZippedStore {
 public:
  /// Throws `ArgumentError` if the archive's files are of no store, or of several.
  explicit ZippedStore(Names files);

  /// Empty, or a folder's path and a "/".
  const std::string& root() const { return root_; }
  /// Those in a folder of the store.
  Names folders(const std::string& folder) const;

 private:
  std::map<std::string, std::set<std::string>> folders_{{"", {}}};
  std::string root_;
};

}  // namespace stepform::recordings
