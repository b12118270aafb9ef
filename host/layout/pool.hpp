#pragma once

// Datasets whose frames are pooled. The first that names a joint decides its place.

#include <optional>
#include <string>
#include <vector>

#include "host/layout/metadata.hpp"
#include "stepform/layout.hpp"

namespace stepform::host {

struct PooledLayout {
  Layout layout;
  /// For each dataset, and last for any data that belongs to none, such as a stream.
  std::vector<Orders> orders{};
};

class STEPFORM_API Pool {
 public:
  /// `source_fps` is the rate of the data that declares none.
  Pool(std::vector<Metadata> datasets, std::optional<double> source_fps);

  /// Those of the first dataset, if every one has some.
  std::vector<Group> groups() const;

  /// The stored columns that hold what the options name, which may be groups or dimensions.
  ColumnSpec stored_columns(const RecipeOptions& options) const;

  /// The `stored` layout with the metadata, in the order of `like`. Throws `DataError` for what
  /// cannot be pooled.
  PooledLayout layout(const Layout& stored, const RecipeOptions& options, const Layout& like,
                      const std::string& like_name) const;

 private:
  Layout described(const Metadata& dataset, const Layout& stored) const;

  std::vector<Metadata> datasets_;
  std::optional<double> source_fps_;
  std::string groups_problem_;  ///< The first of any dataset.
};

}  // namespace stepform::host
