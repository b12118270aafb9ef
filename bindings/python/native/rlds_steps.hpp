#pragma once

// The steps of RLDS episodes. A shard is a TFRecord file, in which each record is one episode: a
// `tf.Example` that holds each feature's values for all steps. Features that are not wanted, such
// as images, are passed over by their length.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/dtype.hpp"

namespace stepform::python {

/// A tensor that each step has, as `features.json` declares it.
struct StepFeature {
  std::string name;  ///< Its path below "steps/".
  DType dtype;
  std::string encoding;  ///< "none" is a list of numbers. "bytes" and "zlib" are a string a step.
  std::int64_t width;
  bool is_wanted;

  /// The type of its values as they are read. Lists hold only float32 and 64-bit integers.
  DType stored_dtype() const;
};

/// A file, and the libraries that reading it takes.
struct ShardAccess {
  std::string name;
  std::int64_t size;
  /// Some bytes within `size`, which stay valid until the next call.
  std::function<std::string_view(std::int64_t first, std::int64_t count)> bytes;
  std::function<std::uint32_t(std::string_view)> crc32c;
  /// Decompresses zlib's format, and stops after `most` bytes.
  std::function<std::string(std::string_view, std::int64_t most)> inflate;
};

/// Some consecutive episodes.
struct StepBlock {
  std::vector<std::int64_t> lengths;
  std::vector<std::string> values;  ///< The rows of each feature. Empty unless it is wanted.
};

class StepReader {
 public:
  StepReader(ShardAccess shard, std::vector<StepFeature> features);

  const std::vector<StepFeature>& features() const { return features_; }

  /// The next episodes, until their values take `bytes`. It has none at the end of the file.
  /// Throws `DataError` for a record that is cut short, damaged or unlike its features.
  StepBlock next(std::int64_t bytes);

 private:
  std::string_view next_record();
  /// Fills `rows_`, and returns the number of steps.
  std::int64_t parse(std::string_view example);
  bool ends_with_placeholder(std::int64_t steps) const;

  ShardAccess shard_;
  std::vector<StepFeature> features_;  // Those that are wanted, the actions and `is_last`.
  std::vector<std::string> rows_;      // Of each of those, in the current episode.
  std::int64_t position_ = 0;
  std::int64_t record_ = 0;
};

}  // namespace stepform::python
