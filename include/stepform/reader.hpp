#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"

struct ArrowArrayStream;

namespace stepform {

struct ReadOptions {
  /// Columns, scalar or vector, laid side by side. Unset means `action` or `actions`.
  std::optional<std::vector<std::string>> actions{};
  /// Unset means `observation.state` or `state`, if there is one. Empty means no state.
  std::optional<std::vector<std::string>> state{};
  /// The values of `episode_index` to keep. Without that column, sources count from 0.
  std::optional<std::vector<std::int64_t>> episodes{};
  Device device{};
  bool require_finite = false;  ///< Refuses values that are NaN or infinite as float32.
  Allocator allocator{};  ///< Makes the actions and the state on a GPU. Unset means `Array` does.
};

/// The columns that a source is read through.
struct Columns {
  std::vector<std::string> actions;
  std::vector<std::string> state;
  std::vector<std::string> keys;  ///< Those of `episode_index`, `frame_index`, `index` it has.
};

/// Picks among a source's columns, so that the caller can decode only those.
/// Throws `DataError`, naming `source`, if a wanted one is missing.
STEPFORM_API Columns select_columns(const std::vector<std::string>& available,
                                    const ReadOptions& options, const std::string& source);

/// Turns Arrow record batches into episodes.
///
/// For a GPU, values are converted straight into pinned buffers, which upload on a stream of their
/// own while the caller decodes the next batch. After an exception the reader cannot be used.
class STEPFORM_API EpisodeReader {
 public:
  explicit EpisodeReader(ReadOptions options = {});
  EpisodeReader(EpisodeReader&&) noexcept;
  EpisodeReader& operator=(EpisodeReader&&) noexcept;
  ~EpisodeReader();

  /// The number of frames to expect, which saves growing a GPU allocation. Optional.
  void reserve(std::int64_t frames);

  /// Starts a file or stream; errors call it `name`. Sources of one `dataset` share their
  /// numbering of episodes, and datasets follow each other in ascending order. A source with no
  /// `episode_index` is episode `number`: by default, one more than its dataset's last source.
  void begin_source(std::string name, std::int64_t dataset = 0,
                    std::optional<std::int64_t> number = {});

  /// Drains and releases `stream`, as the next rows of the current source.
  void append(ArrowArrayStream* stream);

  /// Passes over `rows` rows of the current source, so that errors still name the right row.
  void skip(std::int64_t rows);

  /// The frames kept so far, and the values in each, actions and state together.
  std::int64_t frames() const;
  std::int64_t values_per_frame() const;

  /// Groups and orders the rows, and waits for the uploads.
  Episodes finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace stepform
