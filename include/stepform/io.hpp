#pragma once

// `stepform::io`: episodes from Parquet files, with all of `stepform::json`. It links Arrow.

#include <filesystem>

#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/json.hpp"
#include "stepform/reader.hpp"

namespace stepform::io {

/// Reads a LeRobot folder, a Parquet file or a folder of them, decoding only the wanted columns.
/// A LeRobot folder's files are those that its `data_path` names. The episodes are those that
/// Python gives. Throws `DataError`, also for what only Python reads: tables that are partitioned
/// by `episode_index`, fields of structs, and links to folders or to files that are read anyway.
STEPFORM_API Episodes read_episodes(const std::filesystem::path& path,
                                    const ReadOptions& options = {});

/// Reads the episodes that a recipe takes: its columns, groups or dimensions, at its `fps`, with
/// the joints in the order that it was fitted to. The recipe decides the options' `actions`,
/// `state` and `resampling`. Also throws `DataError` for other joints, for another rate, and for a
/// recipe that was fitted with a `prepare` or `starts` function.
STEPFORM_API Episodes read_episodes(const Recipe& recipe, const std::filesystem::path& path,
                                    ReadOptions options = {});

}  // namespace stepform::io
