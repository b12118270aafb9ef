#pragma once

// The verdict and the text of `stepform check`, from the audits of all parts of some statistics.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/rules/audit.hpp"

namespace stepform::host {

/// The statistics of some of a role's dimensions, with the exact ones of the same values.
struct CheckedPart {
  Role role = Role::kActions;
  std::string key;
  NormStats stored;
  NormStats exact;
  /// The role's dimensions that they are, unless they are all. Several rows are pooled, and `exact`
  /// is then of one row.
  std::vector<std::vector<std::int64_t>> rows;
  bool is_of_chunks = true;
  RecipeOptions chunk;  ///< What `exact` was counted over.
  ShareBetween share_between;
};

/// The tokens of a chunk, and how far they move each dimension, in the robot's units.
struct TokenReport {
  double mean_tokens = 0;
  std::int64_t most_tokens = 0;
  std::vector<std::string> names;
  std::vector<double> rms_error;
  std::vector<double> largest_error;
};

class STEPFORM_API Check {
 public:
  /// An audit as a picture shows it. All its text is escaped.
  struct Part {
    std::string title;               ///< Its key, or its role if that is long.
    std::string scaling;             ///< Such as "quantile, per timestamp".
    std::vector<std::string> names;  ///< Of its dimensions.
    std::vector<bool> misfits;
    Audit audit;
  };

  /// `differences` are how the statistics are used otherwise than they were made, in words. The
  /// rest is as in `Audited`.
  Check(RecipeOptions options, std::vector<std::string> differences, bool judges_all,
        double tolerance, bool draws);

  /// `names` are those of all the role's dimensions.
  void add(const CheckedPart& part, const std::vector<std::string>& names);
  /// For a role that is not normalized.
  void add_unscaled(Role role, const std::string& key);
  void add_tokens(TokenReport tokens) { tokens_ = std::move(tokens); }

  bool fits() const;
  const std::vector<Part>& parts() const { return parts_; }
  /// The findings on a role, as `--json` has them. Null if nothing of it was added.
  Value to_value(Role role) const;
  /// `name` is what it calls the statistics.
  std::string text(const std::string& name) const;

 private:
  struct Dimension {
    std::string name;
    Audit::Dimension found;
  };

  struct Track {
    std::vector<std::string> keys;
    Scaling mode = Scaling::kIdentity;
    bool per_timestamp = false;
    std::vector<std::string> problems;
    std::map<std::int64_t, Dimension> dimensions;

    bool fits() const;
  };

  Track& track_with(Role role, const std::string& key);
  std::vector<std::string> lines_of(Role role, const Track& track) const;

  RecipeOptions options_;
  std::vector<std::string> differences_;
  bool judges_all_;
  double tolerance_;
  bool draws_;
  std::map<Role, Track> tracks_;
  std::vector<Part> parts_;
  std::optional<TokenReport> tokens_;
};

}  // namespace stepform::host
