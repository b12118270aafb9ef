#include "host/layout/picks.hpp"
#include "host/layout/pool.hpp"

namespace stepform::host {
namespace {

Picks picks_in(const std::vector<Metadata>& datasets, const std::vector<Group>& groups,
               const RecipeOptions& options) {
  return {{options.actions.columns, options.state.columns},
          datasets.empty() ? std::vector<Column>{} : declared_columns(datasets[0].info()),
          groups};
}

/// Brings what is reordered already into the order of `like`.
void conform(Reordered& own, const Layout& like, const RecipeOptions& options,
             const std::string& name, const std::string& like_name) {
  Reordered further = conformed(std::move(own.layout), like, options, name, like_name);
  own.layout = std::move(further.layout);
  for (auto& [role, order] : further.orders) {
    if (own.orders.contains(role)) {
      for (std::int64_t& dimension : order) dimension = own.orders.at(role)[dimension];
    }
    own.orders[role] = std::move(order);
  }
}

/// What messages call the data so far, from the names of the datasets that describe themselves.
std::string pool_named(const std::vector<std::string>& names) {
  if (names.empty()) return "the other data";
  return names.size() == 1 ? names[0] : names[0] + " and " + names[1];
}

}  // namespace

Pool::Pool(std::vector<Metadata> datasets, std::optional<double> source_fps)
    : datasets_(std::move(datasets)), source_fps_(source_fps) {
  if (datasets_.empty()) groups_problem_ = "they need a LeRobot folder as the data";
  for (const Metadata& dataset : datasets_) {
    if (groups_problem_.empty()) groups_problem_ = dataset.groups_problem();
  }
}

std::vector<Group> Pool::groups() const {
  return groups_problem_.empty() ? datasets_[0].groups() : std::vector<Group>{};
}

ColumnSpec Pool::stored_columns(const RecipeOptions& options) const {
  return picks_in(datasets_, groups(), options).columns();
}

Layout Pool::described(const Metadata& dataset, const Layout& stored) const {
  Layout own = dataset.describing(stored);
  own.groups_problem = groups_problem_;
  if (!own.fps) own.fps = source_fps_;
  return own;
}

PooledLayout Pool::layout(const Layout& stored, const RecipeOptions& options, const Layout& like,
                          const std::string& like_name) const {
  const Picks picks = picks_in(datasets_, groups(), options);
  PooledLayout pooled;
  std::vector<std::string> with_info;
  const auto add = [&](const Metadata& dataset) {
    Reordered own = picks.of(described(dataset, stored), dataset.name());
    if (stored.fps && !own.layout.fps) {
      own.layout.fps = stored.fps;
      own.layout.fps_is_measured = true;
    }
    own.layout = own.layout.at_rate(options.fps);
    conform(own, like, options, dataset.name(), like_name);
    conform(own, pooled.layout, options, dataset.name(), pool_named(with_info));
    pooled.layout = pooled.layout.actions.empty() ? own.layout : merged(pooled.layout, own.layout);
    pooled.orders.push_back(std::move(own.orders));
    if (!dataset.info().is_null()) with_info.push_back(dataset.name());
  };
  for (const Metadata& dataset : datasets_) add(dataset);
  if (picks.empty()) add({"the stream", {}, {}});  // It has no names to pick by.
  pooled.orders.resize(datasets_.size() + 1);
  if (!groups_problem_.empty() && pooled.layout.groups_problem != kPickedByName) {
    pooled.layout.groups.clear();
    pooled.layout.groups_problem = groups_problem_;
  }
  return pooled;
}

}  // namespace stepform::host
