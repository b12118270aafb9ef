#pragma once

// Which files lie at a path, a pattern or a URL, and which of them are data.

#include "host/corpus/storage.hpp"

namespace stepform::corpus {

/// A Zarr folder counts as one file. Its location ends with a "/".
struct FoundFile {
  std::string location;
  MaybeKind kind;  ///< If its name tells.
};

struct Found {
  Names datasets{};                ///< LeRobot folders.
  std::vector<FoundFile> files{};  ///< Those outside them.
  bool is_named = false;  ///< Whether the files were asked for by name, whatever their kind.
};

/// Everything at a location. With `opens_datasets`, the files of a LeRobot folder at a URL are
/// files like any others.
Found search(const std::string& location, bool opens_datasets, const Storage& storage);

/// The files to read, of those that were found at `location`. None is left out or counted twice
/// unasked.
std::vector<FoundFile> data_files(const Found& found, MaybeKind only, const std::string& location,
                                  const Storage& storage);

/// The paths under a URL, relative to it, that match a glob. A folder that cannot be listed is an
/// error, where fsspec's own `glob` takes it for an empty one.
Names matching_urls(const std::string& url, const std::string& pattern, const Storage& storage);

}  // namespace stepform::corpus
