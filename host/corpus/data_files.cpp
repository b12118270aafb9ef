#include <array>
#include <map>
#include <set>

#include "host/corpus/path_numbers.hpp"
#include "host/corpus/rlds_shards.hpp"
#include "host/corpus/search.hpp"
#include "host/corpus/urls.hpp"
#include "host/message.hpp"

namespace stepform::corpus {
namespace {

/// With its metadata among them, a dataset is known to be asked for whole.
void add_rlds_metadata(const Found& found, Names& shards) {
  std::set<std::string> folders;
  for (const std::string& shard : shards) folders.insert(folder_of(shard));
  for (const auto& [location, kind] : found.files) {
    if (name_of(location) == kRldsInfo && folders.contains(folder_of(location)))
      shards.push_back(location);
  }
}

/// An archive counts only if its name says what it is, and it has not been unpacked.
void drop_other_archives(Names& stores, const Storage& storage) {
  std::set<std::string> paths;
  for (const std::string& store : stores) paths.insert(path_of(store));
  std::erase_if(stores, [&](const std::string& store) {
    const std::string path = path_of(store);
    if (path.ends_with(".zip") && paths.contains(path.substr(0, path.rfind('.')) + "/")) {
      storage.log(shown(store) + " is not read, since it has been unpacked");
      return true;
    }
    return !path.ends_with('/') && !is_named_as_zarr(path) && !lowered(path).ends_with(".zarr.zip");
  });
}

bool any_holds_frames(Names pickles, const Storage& storage) {
  constexpr std::size_t kMostOpened = 16;
  std::ranges::sort(pickles);
  pickles.resize(std::min(pickles.size(), kMostOpened));
  return std::ranges::any_of(pickles, [&](const auto& file) { return storage.holds_frames(file); });
}

using FilesByKind = std::map<FileKind, Names>;

/// LeRobot folders count as Parquet.
FilesByKind files_by_kind(const Found& found, MaybeKind only, const Storage& storage) {
  using enum FileKind;
  FilesByKind held;
  for (const auto& [location, kind] : found.files) {
    if (kind && only.value_or(*kind) == kind) held[*kind].push_back(location);
  }
  if (held.contains(kRlds)) add_rlds_metadata(found, held[kRlds]);
  drop_other_archives(held[kZarr], storage);
  if (held[kZarr].empty()) held.erase(kZarr);
  if (!found.datasets.empty() && only.value_or(kParquet) == kParquet) held.try_emplace(kParquet);
  return held;
}

[[noreturn]] void fail_kinds(const FilesByKind& held, const Names& datasets,
                             const std::string& place) {
  Names kinds;
  for (const auto& [kind, files] : held) {
    if (!files.empty())
      kinds.push_back(host::message(kind_name(kind), " (", shown(std::ranges::min(files)), ")"));
  }
  const bool has_lerobot = kinds.size() < held.size();
  if (has_lerobot) kinds.push_back("LeRobot (" + shown(std::ranges::min(datasets)) + ")");
  host::fail<DataError>(
      place, ": this holds ", listed(kinds, " and "),
      ", which may be the same data: name the files or folders to read, or give a pattern such as "
      "**/",
      patterns_of(has_lerobot ? FileKind::kParquet : held.rbegin()->first)[0]);
}

/// A file of the `kind` that is packed, and not also there unpacked, would be left out unseen.
void refuse_packed(const Found& found, FileKind kind, const Names& files) {
  constexpr std::array kPackings{".gz", ".gzip", ".zst", ".bz2", ".xz", ".lz4", ".snappy"};
  std::set<std::string> paths;
  for (const auto& [location, own_kind] : found.files) {
    if (own_kind || !contains(kPackings, suffix_of(location))) continue;
    if (paths.empty()) {
      for (const std::string& file : files) paths.insert(path_of(file));
    }
    const std::string path = path_of(location);
    const std::string unpacked = path.substr(0, path.rfind('.'));
    if (kind_by_suffix(unpacked) != kind || paths.contains(unpacked)) continue;
    host::fail<DataError>(shown(location), " would be left out, for its suffix: unpack or rename ",
                          "it, or give a pattern such as **/", patterns_of(kind)[0]);
  }
}

/// A second kind may be more data, or the same data converted, and nothing tells which.
std::vector<FoundFile> of_one_kind(const Found& found, MaybeKind only, const std::string& place,
                                   const Storage& storage) {
  using enum FileKind;
  FilesByKind held = files_by_kind(found, only, storage);
  if (held.size() > 1 && held.contains(kPickle) && !any_holds_frames(held[kPickle], storage))
    held.erase(kPickle);
  // Logs and statistics lie beside data in these forms.
  for (const FileKind kind : {kJsonLines, kNpz}) {
    if (held.size() > 1 && held.erase(kind) > 0) {
      storage.log(host::message(place, ": ", patterns_of(kind)[0],
                                " files are not read beside other data"));
    }
  }
  if (held.size() > 1) fail_kinds(held, found.datasets, place);
  std::vector<FoundFile> files;
  for (const auto& [kind, locations] : held) {
    if (kind != kZarr && !locations.empty()) refuse_packed(found, kind, locations);
    for (const std::string& location : locations) files.push_back({location, kind});
  }
  return files;
}

/// robomimic, for one, keeps the same demos in demo.hdf5, low_dim.hdf5 and image.hdf5.
void refuse_copies(const std::vector<FoundFile>& files, const std::string& place,
                   const Storage& storage) {
  using enum FileKind;
  std::map<std::size_t, std::string> first_with;
  std::set<std::string> single_episodes;  // The series whose files turned out to hold one each.
  for (const auto& [file, kind] : files) {
    if ((kind != kHdf5 && kind != kZarr && kind != kNpz) || is_url(file)) continue;
    const std::optional<EpisodeInPath> named = episode_in_name(file);
    const std::string series = named ? named->series : file;
    if (single_episodes.contains(series)) continue;
    const std::vector<std::size_t> fingerprints = storage.fingerprints(file, *kind);
    if (fingerprints.empty()) single_episodes.insert(series);
    for (const std::size_t fingerprint : fingerprints) {
      const std::string& other = first_with.emplace(fingerprint, file).first->second;
      if (are_one_file(other, file)) continue;
      host::fail<DataError>(place, ": ", shown(std::min(other, file)), " and ",
                            shown(std::max(other, file)),
                            " hold the same episodes, which would count twice: name the files to "
                            "read");
    }
  }
}

/// TensorFlow Datasets keeps a dataset's versions side by side, and loads only one.
void refuse_versions(const std::vector<FoundFile>& files, const std::string& place) {
  std::map<std::string, std::string> versions;  // An info file, by the folder above its own.
  for (const auto& [file, kind] : files) {
    if (kind != FileKind::kRlds || name_of(file) != kRldsInfo) continue;
    const std::string info = shown(file);
    const std::string version = name_of(folder_of(info));
    const std::vector<string_view> numbers = pieces_of(version, ".");
    const auto is_number = [](string_view text) { return integer_in(text).has_value(); };
    if (numbers.size() != 3 || !std::ranges::all_of(numbers, is_number)) continue;
    if (const auto [other, is_new] = versions.emplace(folder_of(folder_of(info)), info); !is_new) {
      host::fail<DataError>(place, ": ", other->second, " and ", info,
                            " are of two versions: name one folder");
    }
  }
}

}  // namespace

std::vector<FoundFile> data_files(const Found& found, MaybeKind only, const std::string& location,
                                  const Storage& storage) {
  const std::string place = shown(location);
  std::vector<FoundFile> files =
      found.is_named ? found.files : of_one_kind(found, only, place, storage);
  if (files.size() > 1) {
    refuse_copies(files, place, storage);
    refuse_versions(files, place);
  }
  return files;
}

}  // namespace stepform::corpus
