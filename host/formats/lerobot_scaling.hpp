#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/formats/checkpoint.hpp"

namespace stepform::formats {

inline constexpr const char* kLerobotAction = "action";
inline constexpr const char* kLerobotState = "observation.state";
inline constexpr const char* kLerobotConfig = "config.json";
inline constexpr const char* kPreprocessorFile = "policy_preprocessor.json";
inline constexpr const char* kPostprocessorFile = "policy_postprocessor.json";
inline constexpr const char* kIdentityMode = "IDENTITY";
inline constexpr double kLerobotEps = 1e-8;

/// The mode and the quantiles of one of LeRobot's modes. Unset for another name.
std::optional<TrackOptions> track_in_mode(const std::string& mode);

/// A LeRobot policy's normalizer or unnormalizer. Modes are in LeRobot's words.
class LerobotScaling {
 public:
  /// Of a step in a processor's file. A null leaves everything as it is.
  static LerobotScaling of_step(const Folder& folder, const std::string& name, const Value& step);
  /// Before 0.4, a policy's own modules held them, as MODULE.[DATASET_]buffer_FEATURE.
  static LerobotScaling of_buffers(const Folder& folder, const std::string& prefix);

  const std::string& file() const { return file_; }
  const Value::Fields& keys() const { return *keys_.as<Value::Fields>(); }
  /// A null for a key that has no statistics.
  const Value& fields(const std::string& key) const;
  bool declares(const std::string& key) const;
  double eps() const;

  /// It leaves a key that has no statistics as it is.
  std::string mode(const std::string& key) const;
  std::string declared_mode(const std::string& key) const;
  /// Empty if it is not known.
  std::vector<std::int64_t> shape(const std::string& key) const;

  /// Those that have statistics of their own here, as in a base model.
  std::vector<std::string> datasets() const;
  void choose_dataset(const std::string& name);
  /// Cuts the statistics to the widths in the policy's config.
  void cut_padding(const Value& config);

 private:
  LerobotScaling(std::string file, Value config, Value keys);

  std::string file_;
  Value config_;
  Value keys_;
};

}  // namespace stepform::formats
