#pragma once

// The kinds of file that are read, as their names and their first bytes tell them.

#include <array>

#include "host/corpus/text.hpp"

namespace stepform::corpus {

enum class FileKind : std::uint8_t { kParquet, kPickle, kHdf5, kZarr, kRlds, kNpz, kJsonLines };

/// In the order of `FileKind`.
inline constexpr std::array kKindNames{"Parquet", "pickle", "HDF5",      "Zarr",
                                       "RLDS",    "npz",    "JSON Lines"};
/// In the order in which the zarr library looks for them.
inline constexpr std::array kZarrMetadata{"zarr.json", ".zarray", ".zgroup"};
inline constexpr const char* kLeRobotInfo = "meta/info.json";

/// The kind that a corpus is limited to, or that a name tells, if any.
using MaybeKind = std::optional<FileKind>;

inline const char* kind_name(FileKind kind) {
  return kKindNames.at(static_cast<std::size_t>(kind));
}

/// Such as "*.parquet". The usual one comes first.
Names patterns_of(FileKind kind);
/// What a search for `only` one kind, or for any, looks for.
std::string looked_for(MaybeKind only);

MaybeKind kind_by_suffix(string_view file);
/// A file that was named is of the corpus's first kind, unless its suffix says another that it
/// reads.
FileKind kind_to_read(MaybeKind by_suffix, MaybeKind only);

/// What macOS, download caches and Spark leave beside data.
inline bool is_hidden(string_view name) { return name.starts_with('.') || name.starts_with('_'); }
bool is_named_as_zarr(string_view folder);

/// The error for a file that the reader of `kind` failed on for some `reason`, with the true cause
/// if the `start` of the file shows it.
std::string why_unreadable(string_view start, const std::string& name, FileKind kind,
                           const std::string& reason);

}  // namespace stepform::corpus
