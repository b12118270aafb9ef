#pragma once

// What a LeRobot folder's meta/info.json and meta/modality.json say.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepform/layout.hpp"

namespace stepform::host {

class STEPFORM_API Metadata {
 public:
  /// Either file may be a null. `problem` is why `modality` could not be read, if it could not.
  Metadata(std::string name, Value info, const Value& modality, std::string problem = "");

  const std::string& name() const { return name_; }
  const Value& info() const { return info_; }
  const std::vector<Group>& groups() const { return groups_; }
  /// Why there are no groups, which concerns only those who need them.
  const std::string& groups_problem() const { return groups_problem_; }

  std::optional<double> fps() const;
  /// The columns that are declared as images or videos.
  std::vector<std::string> pictures() const;
  /// The `stored` columns, with their joint names, the groups and the rate.
  Layout describing(const Layout& stored) const;
  /// Refuses a dataset whose files, read whole, hold other than the frames that it lists.
  void check_frames(std::int64_t held, const std::vector<std::string>& accept) const;

 private:
  std::string name_;
  Value info_;
  std::vector<Group> groups_;
  std::string groups_problem_;
};

}  // namespace stepform::host
