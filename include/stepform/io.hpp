#pragma once

// `stepform::io`: files, for programs with no Python. It links Arrow's Parquet library.

#include <filesystem>
#include <map>
#include <string>

#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/norm_stats.hpp"
#include "stepform/reader.hpp"

namespace stepform::io {

/// Reads openpi's `norm_stats.json`, given it or its folder, or LeRobot's or GR00T's `stats.json`.
/// It also reads OpenVLA's `dataset_statistics.json` and GR00T's `statistics.json`, or their
/// folder, whose nested keys are joined with "/", and a flat file, whose fields are the key
/// "actions". Fields that hold a null or are not arrays of numbers are left out, as are GR00T's
/// fingerprints. Throws `DataError`.
STEPFORM_API std::map<std::string, NormStats> load_stats(const std::filesystem::path& path);

/// Reads a LeRobot folder, a Parquet file or a folder of them, decoding only the wanted columns.
/// A LeRobot folder's files are those that its `data_path` names. Throws `DataError`.
STEPFORM_API Episodes read_episodes(const std::filesystem::path& path,
                                    const ReadOptions& options = {});

}  // namespace stepform::io
