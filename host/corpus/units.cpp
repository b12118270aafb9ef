#include <map>
#include <tuple>

#include "host/corpus/path_numbers.hpp"
#include "host/corpus/units.hpp"
#include "host/corpus/urls.hpp"
#include "host/message.hpp"
#include "host/spelling.hpp"

namespace stepform::corpus {
namespace {

/// For each URL without its secrets, the different ones that it stands for.
using Namesakes = std::map<std::string, std::set<std::string>>;

std::string key_of(const std::string& file, const Namesakes& namesakes, const Storage& storage) {
  constexpr std::size_t kHashDigits = 12;
  if (!is_url(file)) return absolute_path(file);
  const std::string key = without_secrets(file);
  if (namesakes.at(key).size() == 1) return std::string(without_last_slashes(key));
  // Only their queries tell these apart.
  return key + "#" + storage.sha256(without_user(file)).substr(0, kHashDigits);
}

std::vector<FileUnit> sorted_units(const std::vector<FoundFile>& files, MaybeKind only,
                                   const Storage& storage) {
  Namesakes namesakes;
  for (const auto& [file, kind] : files) {
    if (is_url(file)) namesakes[without_secrets(file)].insert(without_user(file));
  }
  std::map<std::string, FileUnit> by_key;
  for (const auto& [file, kind] : files) {
    const std::string key = key_of(file, namesakes, storage);
    by_key.insert_or_assign(key, FileUnit{key, file, kind_to_read(kind, only)});
  }
  std::multimap<std::pair<bool, std::string>, FileUnit*> order;  // Ties stay in the keys' order.
  for (auto& [key, unit] : by_key) {
    const bool is_early = unit.kind == FileKind::kParquet || unit.kind == FileKind::kPickle;
    order.emplace(std::pair(!is_early, natural_key(key)), &unit);
  }
  std::vector<FileUnit> units;
  units.reserve(order.size());
  for (const auto& [place, unit] : order) units.push_back(std::move(*unit));
  return units;
}

/// A number that comes again, as in "ep_1" and "ep_01", is of another series.
void number_by_names(std::vector<FileUnit>& units) {
  std::map<std::pair<std::string, int64_t>, int64_t> taken;
  for (FileUnit& unit : units) {
    if (const std::optional<EpisodeInPath> named = episode_in_name(unit.key)) {
      unit.series = named->series + " " + std::to_string(taken[{named->series, named->number}]++);
      unit.number = named->number;
    }
  }
}

/// `files` are those of one dataset's folder, by name.
void add_shards(const std::map<std::string, FileUnit>& files, const UnitOptions& options,
                const Storage& storage, std::vector<FileUnit>& units) {
  std::set<std::string> names;
  for (const auto& [name, file] : files) names.insert(name);
  const std::string folder = folder_of(files.begin()->second.location);
  const auto dataset = std::make_shared<const RldsDataset>(
      rlds_dataset(folder, names, options.split, options.accept, storage));
  for (const RldsShard& shard : dataset->shards) {
    const FileUnit& file = files.at(shard.name);
    units.push_back({file.key, file.location, file.kind, folder_of(file.key), {}, dataset, &shard});
  }
}

}  // namespace

std::vector<FileUnit> units_of(const std::vector<FoundFile>& files, const UnitOptions& options,
                               const Storage& storage) {
  std::vector<FileUnit> all = sorted_units(files, options.only, storage);
  number_by_names(all);
  std::vector<FileUnit> units;
  Names folders;  // Of RLDS datasets, in order.
  std::map<std::string, std::map<std::string, FileUnit>> shards;
  for (FileUnit& unit : all) {
    if (unit.kind == FileKind::kRlds) {
      const std::string folder = folder_of(unit.key);
      if (!shards.contains(folder)) folders.push_back(folder);
      shards[folder].insert_or_assign(name_of(unit.location), unit);
    } else if (options.split && unit.kind != FileKind::kHdf5) {
      fail_split(unit.location);
    } else {
      units.push_back(std::move(unit));
    }
  }
  for (const std::string& folder : folders) add_shards(shards[folder], options, storage, units);
  return units;
}

void fail_split(const std::string& name) {
  host::fail<DataError>(shown(name), ": only RLDS and robomimic's files have splits: leave out ",
                        host::option("split"), ", or choose with ", host::option("episodes"));
}

}  // namespace stepform::corpus
