#include "host/corpus/file_kinds.hpp"
#include "host/corpus/urls.hpp"

namespace stepform::corpus {
namespace {

using enum FileKind;

struct KindPattern {
  string_view pattern;
  FileKind kind;
};

constexpr auto kPatterns = std::to_array<KindPattern>({
    {"*.parquet", kParquet},
    {"*.parq", kParquet},
    {"*.pq", kParquet},
    {"*.pkl", kPickle},
    {"*.pickle", kPickle},
    {"*.p", kPickle},
    {"*.hdf5", kHdf5},
    {"*.h5", kHdf5},
    {"*.hdf", kHdf5},
    {"*.zarr", kZarr},
    {"*.zarr.zip", kZarr},
    {"*.tfrecord-*", kRlds},
    {"*.npz", kNpz},
    {"*.jsonl", kJsonLines},
    {"*.ndjson", kJsonLines},
});

/// What a file is, by how it starts.
struct Signature {
  string_view start;
  const char* what;
  std::vector<FileKind> kinds{};  // Those whose files start so.
  const char* remedy = nullptr;
};

std::optional<Signature> signature_of(string_view start) {
  const bool is_protocol = start.size() > 1 && start[1] >= 2 && start[1] <= 5;
  const std::vector<Signature> known{
      {"PAR1",
       "Parquet",
       {kParquet},
       "a Parquet file; call it *.parquet, or give it to stepform.corpus.ParquetCorpus"},
      {"\x89HDF",
       "HDF5",
       {kHdf5},
       "an HDF5 file; call it *.hdf5, or give it to stepform.corpus.Hdf5Corpus"},
      {"\x80",
       "a pickle",
       {kPickle},
       "a pickle; call it *.pkl, or give it to stepform.corpus.PickleCorpus"},
      {"PK\x03\x04", "a zip, as an .npz or a Torch file is", {kZarr, kNpz}},
      {"\x93NUMPY", "a NumPy array"},
      {"\x1f\x8b", "compressed with gzip"},
      {"ARROW1", "an Arrow IPC file"},
      {"<", "an HTML or XML page"},
      {"{", "JSON", {kJsonLines}},
  };
  if (start.starts_with('\x80') && !is_protocol) return std::nullopt;
  const auto found = std::ranges::find_if(
      known, [&](const Signature& signature) { return start.starts_with(signature.start); });
  return found == known.end() ? std::nullopt : std::optional(*found);
}

/// Such as ".tfrecord-00001-of-00008".
bool is_shard(string_view suffix) {
  const std::vector<string_view> parts = pieces_of(suffix, "-");
  const auto is_number = [](string_view part) {
    return !part.empty() && std::ranges::all_of(part, is_digit);
  };
  return parts.size() == 4 && parts[0] == ".tfrecord" && is_number(parts[1]) && parts[2] == "of" &&
         is_number(parts[3]);
}

}  // namespace

Names patterns_of(FileKind kind) {
  Names patterns;
  for (const KindPattern& known : kPatterns) {
    if (known.kind == kind) patterns.emplace_back(known.pattern);
  }
  return patterns;
}

std::string looked_for(MaybeKind only) {
  Names patterns;
  for (const auto& [pattern, kind] : kPatterns) {
    if (only.value_or(kind) == kind) patterns.emplace_back(pattern);
  }
  return listed(patterns) + " or " + kLeRobotInfo;
}

MaybeKind kind_by_suffix(string_view file) {
  const std::string suffix = suffix_of(file);
  for (const auto& [pattern, kind] : kPatterns) {
    if (pattern.substr(pattern.rfind('.')) == suffix) return kind;
  }
  return is_shard(suffix) ? MaybeKind(kRlds) : std::nullopt;
}

FileKind kind_to_read(MaybeKind by_suffix, MaybeKind only) {
  if (only == kParquet && by_suffix == kPickle) return kPickle;
  return only.value_or(by_suffix.value_or(kParquet));
}

bool is_named_as_zarr(string_view folder) {
  return lowered(without_last_slashes(folder)).ends_with(".zarr");
}

std::string why_unreadable(string_view start, const std::string& name, FileKind kind,
                           const std::string& reason) {
  const std::string lead =
      name + ": cannot be read as " + (kind == kPickle ? "a pickle" : kind_name(kind)) + ": ";
  if (start.starts_with("version https://git-lfs"))
    return lead + "it is a Git LFS pointer; fetch the data with `git lfs pull`";
  const std::optional<Signature> found = signature_of(start);
  if (start.empty() || (found && std::ranges::count(found->kinds, kind) > 0)) return lead + reason;
  if (found && found->remedy != nullptr) return name + ": it is " + found->remedy;
  // A file that was named is tried as Parquet if its suffix says nothing.
  if (kind == kParquet && kind_by_suffix(name) != kParquet) {
    return name + ": this kind of file is not read" +
           (found ? std::string(", as it is ") + found->what : "") +
           ": convert it to Parquet, a pickle, HDF5, Zarr, .npz or .jsonl, or write a corpus for "
           "it";
  }
  return found ? lead + "it is " + found->what : lead + reason;
}

}  // namespace stepform::corpus
