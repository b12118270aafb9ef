#pragma once

// RLDS datasets, as TensorFlow Datasets stores them: which shards a split has, and their features.

#include <set>

#include "host/corpus/storage.hpp"
#include "stepform/dtype.hpp"

namespace stepform::corpus {

inline constexpr const char* kRldsInfo = "dataset_info.json";

/// A tensor that each step has, and that can be a column.
struct RldsFeature {
  std::string name;
  DType dtype;
  std::string encoding;
  std::vector<int64_t> row;
};

struct RldsShard {
  std::string name;
  int64_t first_episode;  ///< Among those of the splits that are read.
  int64_t end_episode;
};

struct RldsDataset {
  std::vector<RldsFeature> features;  ///< By name.
  std::vector<RldsShard> shards;      ///< In order.
};

/// The shards to read, among the `names` that were found in a dataset's folder. If those include
/// its metadata, the whole folder was asked for, and not just some shards.
RldsDataset rlds_dataset(const std::string& folder, const std::set<std::string>& names,
                         const std::optional<std::string>& split, const Names& accept,
                         const Storage& storage);

}  // namespace stepform::corpus
