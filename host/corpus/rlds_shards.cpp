#include "host/corpus/rlds_shards.hpp"
#include "host/corpus/urls.hpp"
#include "host/message.hpp"
#include "host/recordings/json_members.hpp"
#include "host/recordings/tree.hpp"
#include "host/spelling.hpp"
#include "stepform/recipe.hpp"

namespace stepform::corpus {
namespace {

using recordings::items_of;
using recordings::text_of;

struct RldsSplit {
  std::string name;
  std::vector<std::pair<std::string, int64_t>> shards;  // Each one's name and episodes.
};

/// Protobuf's JSON has 64-bit integers as text.
int64_t protobuf_integer(const Value& value) {
  if (const auto* number = value.as<int64_t>()) return *number;
  const std::optional<int64_t> number = integer_in(text_of(value));
  if (!number) host::fail("not an integer");
  return *number;
}

std::optional<DType> tensor_dtype(const Value* name) {
  for (int code = 0; name != nullptr && code <= static_cast<int>(DType::kFloat64); ++code) {
    const auto dtype = static_cast<DType>(code);
    if (dtype != DType::kBFloat16 && to_string(dtype) == text_of(*name)) return dtype;
  }
  return std::nullopt;
}

/// Nothing unless it is of numbers, of one shape in every step, and no image.
std::optional<RldsFeature> column_of(const Value& tensor, const std::string& path) {
  const std::optional<DType> dtype = tensor_dtype(tensor.find("dtype"));
  const Value* const shape = tensor.find("shape");
  const Value::List& extents = items_of(shape == nullptr ? nullptr : shape->find("dimensions"));
  if (!dtype || extents.size() >= kMaxRank) return std::nullopt;
  Dims rows{1};
  // An open length is -1.
  for (const Value& extent : extents)
    rows.push_back(std::max<int64_t>(protobuf_integer(extent), 0));
  if (!recordings::refusal_of(rows, *dtype).empty()) return std::nullopt;
  const std::string encoding = recordings::text_or(tensor.find("encoding"), "none");
  return RldsFeature{path, *dtype, encoding, {rows.begin() + 1, rows.end()}};
}

void add_features(const Value& feature, const std::string& path, std::vector<RldsFeature>& found) {
  const Value* const dict = feature.find("featuresDict");
  const Value* const inner = dict == nullptr ? nullptr : dict->find("features");
  if (const auto* fields = inner == nullptr ? nullptr : inner->as<Value::Fields>()) {
    for (const auto& [name, own] : *fields)
      add_features(own, path.empty() ? name : joined(path, name), found);
  }
  if (path == "episode_index" || path == "frame_index" || path == "index") return;
  if (feature.find("classLabel") != nullptr) {
    found.push_back({path, DType::kInt64, "none", {}});
  } else if (const Value* tensor = feature.find("tensor")) {
    if (auto column = column_of(*tensor, path)) found.push_back(*std::move(column));
  }
}

std::vector<RldsSplit> splits_of(const Value& info) {
  const auto padded = [](std::size_t number) {
    const std::string digits = std::to_string(number);
    return std::string(5 - std::min<std::size_t>(digits.size(), 5), '0') + digits;
  };
  std::vector<RldsSplit> splits;
  for (const Value& declared : items_of(&info.at("splits"))) {
    RldsSplit& split = splits.emplace_back(text_of(declared.at("name")));
    const Value::List& lengths = items_of(declared.find("shardLengths"));
    for (const Value& length : lengths) {
      constexpr int64_t kMostEpisodes = int64_t{1} << 40;  // So that no sum of them overflows.
      split.shards.emplace_back(
          host::message(text_of(info.at("name")), "-", split.name, ".tfrecord-",
                        padded(split.shards.size()), "-of-", padded(lengths.size())),
          std::clamp<int64_t>(protobuf_integer(length), 0, kMostEpisodes));
    }
  }
  return splits;
}

/// `asked` is "all", or names that are joined with "+".
std::vector<RldsShard> shards_of(const std::vector<RldsSplit>& splits, const std::string& asked,
                                 const std::string& place) {
  Names known;
  for (const RldsSplit& split : splits) known.push_back(split.name);
  std::vector<RldsShard> shards;
  std::set<string_view> taken;
  int64_t episodes = 0;
  for (const string_view name : asked == "all"
                                    ? std::vector<string_view>(known.begin(), known.end())
                                    : pieces_of(asked, "+")) {
    const auto split = std::ranges::find(splits, name, &RldsSplit::name);
    if (split == splits.end()) {
      host::fail<DataError>(place, ": there is no split '", asked, "': give ",
                            host::option("split"), " one of ", listed(known));
    }
    if (!taken.insert(name).second) continue;
    for (const auto& [shard, count] : split->shards) {
      shards.push_back({shard, episodes, episodes + count});
      episodes += count;
    }
  }
  return shards;
}

}  // namespace

RldsDataset rlds_dataset(const std::string& folder, const std::set<std::string>& names,
                         const std::optional<std::string>& split, const Names& accept,
                         const Storage& storage) {
  const std::string place = shown(folder);
  const Value info = storage.json(joined(folder, kRldsInfo));
  const Value features = storage.json(joined(folder, "features.json"));
  RldsDataset dataset;
  std::vector<RldsSplit> splits;
  try {
    const Value& steps = features.at("featuresDict").at("features").at("steps");
    add_features(steps.at("sequence").at("feature"), "", dataset.features);
    splits = splits_of(info);
  } catch (const ArgumentError&) {
    host::fail<DataError>(place, ": RLDS shards need a ", kRldsInfo,
                          " beside them that lists the splits, and a features.json that has "
                          "'steps': fetch both");
  }
  std::ranges::sort(dataset.features, {}, &RldsFeature::name);

  const bool is_whole = names.contains(kRldsInfo);
  const std::string asked = split && !split->empty() ? *split : is_whole ? "train" : "all";
  const std::vector<RldsShard> all = shards_of(splits, asked, place);
  std::set<std::string> unlisted = names;
  Names missing;
  for (const RldsShard& shard : all) {
    if (unlisted.erase(shard.name) > 0) {
      dataset.shards.push_back(shard);
    } else {
      missing.push_back(shard.name);
    }
  }
  if (!is_whole && !unlisted.empty()) {
    host::fail<DataError>(place, ": ", kRldsInfo, " does not list ", shown(*unlisted.begin()),
                          " in ",
                          asked == "all" ? "any split" : listed(pieces_of(asked, "+"), " or "));
  }
  if (is_whole && !missing.empty()) {
    refuse("incomplete",
           host::message(place, ": ", missing.size(), " of the ", all.size(), " shards that ",
                         kRldsInfo, " lists are missing, such as ", missing[0],
                         ": fetch them, or name the shards to read"),
           accept);
  }
  return dataset;
}

}  // namespace stepform::corpus
