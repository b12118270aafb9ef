#pragma once

// Found files as a corpus's units: their keys, their order, and their episodes.

#include <memory>

#include "host/corpus/rlds_shards.hpp"
#include "host/corpus/search.hpp"

namespace stepform::corpus {

struct FileUnit {
  std::string key;  ///< Part of stored resume ids: an absolute path, or a URL without its secrets.
  std::string location;
  FileKind kind;
  std::string series{};             ///< The same for files that share a numbering of their own.
  std::optional<int64_t> number{};  ///< Of its episode, if its name tells.
  std::shared_ptr<const RldsDataset> dataset{};  ///< If it is a shard of one.
  const RldsShard* shard = nullptr;
};

struct UnitOptions {
  MaybeKind only;
  std::optional<std::string> split;
  Names accept;
};

/// In the order of their paths, where 2 comes before 10. Tables and pickles come first, and RLDS
/// shards last. A file that is named twice comes once.
std::vector<FileUnit> units_of(const std::vector<FoundFile>& files, const UnitOptions& options,
                               const Storage& storage);

/// For a split of data that has none.
[[noreturn]] void fail_split(const std::string& name);

}  // namespace stepform::corpus
