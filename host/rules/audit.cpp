#include <algorithm>
#include <cmath>
#include <span>

#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/rules/audit.hpp"
#include "host/rules/rare_ranges.hpp"
#include "host/rules/words.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using FieldPair = std::array<std::string, 2>;
using Prefixes = std::vector<std::string>;

// The share of the values that may lie outside the quantiles, beyond the share that belongs there.
constexpr double kExcessOutside = 0.03;
constexpr int64_t kHistogramBins = 33;  // Odd, so that 0 is the middle of one.
constexpr std::array kAuditedModes{Scaling::kMeanStd, Scaling::kQuantile, Scaling::kMinMax};

std::span<const double> cells_of(const NormStats& stats, const std::string& name) {
  const Array& field = stats.at(name);
  return {field.data<double>(), static_cast<std::size_t>(field.view().size())};
}

std::vector<double> spreads_of(const NormStats& stats, const FieldPair& pair,
                               const std::string& prefix) {
  const std::span first = cells_of(stats, prefix + pair[0]);
  const std::span second = cells_of(stats, prefix + pair[1]);
  std::vector<double> spreads(second.begin(), second.end());
  for (std::size_t cell = 0; pair[1] != "std" && cell < spreads.size(); ++cell)
    spreads[cell] -= first[cell];
  return spreads;
}

/// How far rounding may move a field of each cell. Other tools take quantiles from a histogram of
/// the range, whose bins are finer than this. One gives a constant 0 the quantiles 4e-16 and 4e-14.
std::vector<double> slacks_of(const NormStats& exact, const std::string& prefix) {
  const std::span low = cells_of(exact, prefix + "min");
  const std::span high = cells_of(exact, prefix + "max");
  std::vector<double> slacks(low.size());
  for (std::size_t i = 0; i < slacks.size(); ++i)
    slacks[i] = 1e-3 * (high[i] - low[i]) + 1e-6 * std::max(-low[i], high[i]) + kNoSpread;
  return slacks;
}

/// Of the dimensions at `places`, and with per-timestamp fields even if it has none.
NormStats at_places(const NormStats& stats, const std::vector<int64_t>& places) {
  const bool has_steps = stats.contains("per_timestamp_mean");
  NormStats cut;
  for (const auto& [name, field] : stats) {
    const bool is_count = name.ends_with("count");
    Dims shape = field.shape();
    if (!is_count) shape[-1] = std::ssize(places);
    const Array& own = cut[name] = is_count ? field : Array(DType::kFloat64, shape);
    for (int64_t i = 0, size = own.view().size(); !is_count && i < size; ++i) {
      own.data<double>()[i] =
          field.data<double>()[i / shape[-1] * field.shape()[-1] + places[i % shape[-1]]];
    }
    if (has_steps) continue;
    cut[kPerTimestampPrefix + name] =
        Array(own.memory(), DType::kFloat64, is_count ? shape : Dims{1, shape[-1]});
  }
  return cut;
}

/// The nearest float32 that does not lie beyond a bound, which is towards `inward` of it.
float rounded_inward(double bound, float inward) {
  const auto near = static_cast<float>(bound);
  return (inward > 0 ? near < bound : near > bound) ? std::nextafter(near, inward) : near;
}

class Auditor {
 public:
  explicit Auditor(const Audited& given)
      : given_(given),
        track_(given.view.track(Role::kActions)),
        exact_(at_places(given.exact, given.places)),
        steps_(exact_.at("per_timestamp_mean").shape()[0]),
        width_(std::ssize(given.places)),
        whole_width_(given.exact.at("mean").view().size()) {
    found_.dimensions.resize(width_);
  }

  Audit run() && {
    std::vector<Scaling> judged{*track_.mode};
    if (judged[0] != Scaling::kMeanStd && track_.mean_std_on &&
        std::ranges::count(*track_.mean_std_on, true) > 0) {
      judged.push_back(Scaling::kMeanStd);
    }
    take_fields(judged);
    found_.mode = judged[0];
    if (given_.judges_all) {
      judged.assign(kAuditedModes.begin(), kAuditedModes.end());
      std::erase_if(judged, [&](Scaling mode) { return prefixes(mode).empty(); });
      if (!judged.empty()) found_.mode = judged[0];
      if (!prefixes(Scaling::kQuantile).empty()) found_.mode = Scaling::kQuantile;
    }

    const Prefixes there = prefixes(found_.mode);
    const bool has_steps = !there.empty() && !there.back().empty();
    const bool has_only_steps = has_steps && there.size() == 1;
    const bool wants_steps = track_.per_timestamp && given_.role == Role::kActions;
    found_.per_timestamp = has_steps && (given_.judges_all || wants_steps || has_only_steps);
    if (found_.problems.empty() && (there.empty() || (wants_steps && !has_steps))) {
      const char* const prefix = wants_steps ? kPerTimestampPrefix : "";
      const FieldPair pair = scaling_fields(track_, found_.mode);
      found_.problems.push_back(message("there is no ", prefix, pair[0], " and ", prefix, pair[1]));
    }
    show_fields(has_only_steps ? kPerTimestampPrefix : "");
    for (const Scaling mode : judged) {
      for (const std::string& prefix : prefixes(mode)) compare(mode, prefix);
    }
    count_outside(std::ranges::count(judged, Scaling::kQuantile) > 0);
    if (!there.empty()) normalize_extremes();
    if (given_.draws) take_spreads();
    return std::move(found_);
  }

 private:
  /// Those under which the stored statistics have both of a mode's fields.
  Prefixes prefixes(Scaling mode) const {
    const FieldPair pair = scaling_fields(track_, mode);
    Prefixes found{"", kPerTimestampPrefix};
    std::erase_if(found, [&](const std::string& prefix) {
      return !stored_.contains(prefix + pair[0]) || !stored_.contains(prefix + pair[1]);
    });
    return found;
  }

  /// Keeps a stored field, cut to the data's steps and width. Gives its fault, if it has one.
  std::string take_field(const std::string& name, const Array& field) {
    const Dims& shape = field.shape();
    const Dims& needed = exact_.at(name).shape();
    if (shape.rank() != needed.rank() || shape[0] < needed[0] || shape[-1] < width_)
      return message("shape ", shape, ", but the data needs ", needed);
    const std::span cells = cells_of(given_.stored, name);
    if (!std::ranges::all_of(cells, [](double x) { return std::isfinite(x); }))
      return "NaN or infinity";
    const Array& cut = stored_[name] = Array(DType::kFloat64, needed);
    bool is_wider = false;
    for (int64_t cell = 0; cell < std::ssize(cells); ++cell) {
      const int64_t step = cell / shape[-1];
      const int64_t d = cell % shape[-1];
      is_wider |= d >= width_ && cells[cell] != 0;
      if (d < width_ && step < steps_) cut.data<double>()[step * width_ + d] = cells[cell];
    }
    if (!is_wider) return "";
    return message("width ", shape[-1], ", not as padding, but the data has ", width_);
  }

  void take_fields(const std::vector<Scaling>& modes) {
    std::vector<std::pair<std::string, std::string>> faults;  // Each with the fields that have it.
    for (const auto& [name, field] : given_.stored) {
      const bool is_by_step = name.starts_with(kPerTimestampPrefix);
      if (!exact_.contains(name) || name.ends_with("count") ||
          (is_by_step && given_.role == Role::kState))
        continue;
      const std::string fault = take_field(name, field);
      const std::string plain =
          name.substr(is_by_step ? std::string(kPerTimestampPrefix).size() : 0);
      const auto needs = [&](Scaling mode) {
        return std::ranges::count(scaling_fields(track_, mode), plain) > 0;
      };
      if (fault.empty() || !(given_.judges_all || std::ranges::any_of(modes, needs))) continue;
      const auto alike = std::ranges::find(faults, fault, &decltype(faults)::value_type::first);
      if (alike == faults.end()) {
        faults.emplace_back(fault, name);
      } else {
        alike->second += ", " + name;
      }
    }
    for (const auto& [fault, names] : faults)
      found_.problems.push_back(message(names, ": ", fault));
  }

  /// Where a file has only per-timestamp fields, the last step stands for them.
  void show_fields(const std::string& prefix) {
    const auto show = [&](const NormStats& stats, const std::string& name, auto side) {
      if (!stats.contains(prefix + name)) return;
      const std::span last = cells_of(stats, prefix + name).last(width_);
      for (int64_t d = 0; d < width_; ++d) (found_.dimensions[d].*side)[name] = last[d];
    };
    for (const Scaling mode : kAuditedModes) {
      for (const std::string& name : scaling_fields(track_, mode)) {
        show(stored_, name, &Audit::Dimension::stored);
        show(exact_, name, &Audit::Dimension::exact);
      }
    }
  }

  /// A rarely used cell must have its min and max if quantiles scale it, and else may.
  NormStats expected_quantiles(const std::string& prefix) const {
    const std::vector<bool> is_relative = relative_dimensions(given_.parts, whole_width_);
    NormStats wide = at_places(widened(given_.exact, track_, is_relative), given_.places);
    const FieldPair pair = scaling_fields(track_, Scaling::kQuantile);
    const std::vector<double> theirs = spreads_of(stored_, pair, prefix);
    const std::vector<double> ours = spreads_of(wide, pair, prefix);
    const bool is_needed =
        track_.mode == Scaling::kQuantile && given_.view.convention != Convention::kOpenvla;
    for (int64_t cell = 0; cell < std::ssize(ours); ++cell) {
      if (2 * theirs[cell] >= ours[cell] || (is_needed && is_scaled_by_mode(track_, cell % width_)))
        continue;
      for (const std::string& name : pair)
        wide[prefix + name].data<double>()[cell] = cells_of(exact_, prefix + name)[cell];
    }
    return wide;
  }

  void compare(Scaling mode, const std::string& prefix) {
    const NormStats exact = mode == Scaling::kQuantile ? expected_quantiles(prefix) : exact_;
    const FieldPair pair = scaling_fields(track_, mode);
    const std::vector<double> spreads = spreads_of(exact, pair, prefix);
    const std::vector<double> slacks = slacks_of(exact, prefix);
    for (const std::string& field : pair) {
      const std::span theirs = cells_of(stored_, prefix + field);
      const std::span ours = cells_of(exact, prefix + field);
      const auto excess = [&](int64_t i) {
        return std::abs(theirs[i] - ours[i]) / (given_.tolerance * spreads[i] + slacks[i]);
      };
      for (int64_t d = 0; d < width_; ++d) {
        int64_t worst = d;
        for (int64_t cell = d; cell < std::ssize(ours); cell += width_)
          worst = excess(cell) > excess(worst) ? cell : worst;
        if (!(excess(worst) > 1)) continue;
        found_.dimensions[d].problems.push_back(
            message(prefix, field, " is ", digits(theirs[worst], 6),
                    prefix.empty() ? "" : message(" at step ", worst / width_),
                    ", and the data's is ", digits(ours[worst], 6)));
      }
    }
  }

  /// `[K, D]`, for bounds `[K, H, D]`.
  std::vector<double> share_between(const std::array<std::vector<double>, 2>& bounds) const {
    const int64_t count = std::ssize(bounds[0]) / (steps_ * width_);
    const auto placed = [&](int64_t i) {
      return i / width_ * whole_width_ + given_.places[i % width_];
    };
    std::array<Array, 2> ends;
    for (const int end : {0, 1}) {
      ends[end] = Array(DType::kFloat32, {count, steps_, whole_width_});
      std::fill_n(ends[end].data<float>(), ends[end].view().size(), NAN);
      for (int64_t i = 0; i < std::ssize(bounds[end]); ++i)
        ends[end].data<float>()[placed(i)] =
            rounded_inward(bounds[end][i], end == 0 ? HUGE_VALF : -HUGE_VALF);
    }
    const std::vector<double> all = given_.share_between(ends[0], ends[1]);
    std::vector<double> shares(count * width_);
    for (int64_t i = 0; i < std::ssize(shares); ++i) shares[i] = all.at(placed(i));
    return shares;
  }

  void count_outside(bool judges) {
    const Prefixes there = prefixes(Scaling::kQuantile);
    if (there.empty()) return;
    const FieldPair pair = scaling_fields(track_, Scaling::kQuantile);
    const std::vector<double> slacks = slacks_of(exact_, "");
    std::array<std::vector<double>, 2> bounds;
    for (const int end : {0, 1}) {
      for (const std::string& prefix : there) {
        const std::span cells = cells_of(stored_, prefix + pair[end]);
        for (const int outward : {0, 2 * end - 1}) {  // Each as it is, and then with the slack.
          for (int64_t i = 0; i < steps_ * width_; ++i)
            bounds[end].push_back(cells[i % std::ssize(cells)] + outward * slacks[i % width_]);
        }
      }
    }
    const std::vector<double> inside = share_between(bounds);
    const auto [low, high] = track_.quantiles.value_or(NormalizerOptions{}.quantiles);
    // Among few values, the two extremes are outside even exact quantiles.
    const double most = low + 1 - high + kExcessOutside +
                        2 / std::ranges::min(cells_of(exact_, "per_timestamp_count"));
    for (int64_t d = 0; d < width_; ++d) {
      found_.dimensions[d].outside = std::round(1e12 * (1 - inside.at(d))) / 1e12;
      for (int64_t i = 0; judges && i < std::ssize(there); ++i) {
        const double share = 1 - inside.at((2 * i + 1) * width_ + d);
        if (share <= most) continue;
        found_.dimensions[d].problems.push_back(message(percent(share),
                                                        " of the values lie outside ", there[i],
                                                        pair[0], " to ", there[i], pair[1]));
      }
    }
  }

  /// Gives each dimension what the stored statistics make of its values.
  void normalize_extremes() {
    RecipeOptions used = given_.view;
    used.actions.mode = found_.mode;
    used.actions.per_timestamp = found_.per_timestamp;
    used.state.mask = used.actions.mask;
    used.state.mean_std_on = used.actions.mean_std_on;
    const Normalizer normalizer = used.normalizer(given_.role, stored_, width_);
    std::vector<double> largest(width_);
    const Array y(DType::kFloat64, {steps_, width_});
    for (const char* const end : {"per_timestamp_min", "per_timestamp_max"}) {
      normalizer.normalize(exact_.at(end).view(), y.view());
      for (int64_t i = 0; i < steps_ * width_; ++i)
        largest[i % width_] = std::max(largest[i % width_], std::abs(y.data<double>()[i]));
    }
    std::vector<int64_t> flat(width_);
    const std::vector<double> spreads = spreads_of(stored_, scaling_fields(track_, found_.mode),
                                                   found_.per_timestamp ? kPerTimestampPrefix : "");
    for (int64_t i = 0; i < std::ssize(spreads); ++i)
      flat[i % width_] += static_cast<int64_t>(spreads[i] < kNoSpread);
    for (int64_t d = 0; d < width_; ++d) {
      found_.dimensions[d].largest_normalized = largest[d];
      found_.dimensions[d].no_spread_cells = flat[d];
    }
    if (given_.draws) count_in_bins(normalizer);
  }

  void count_in_bins(const Normalizer& normalizer) {
    found_.limit = found_.mode == Scaling::kMeanStd ? 4 : 2;
    const Array& table = normalizer.table(Direction::kNormalize, true, width_, DType::kFloat64);
    const int64_t cells = table.view().size() / table.shape()[0];
    std::array<std::vector<double>, 2> bounds;
    for (int64_t bin = 1; bin < kHistogramBins; ++bin) {
      const double edge = found_.limit * (2 * static_cast<double>(bin) / kHistogramBins - 1);
      for (int64_t i = 0; i < steps_ * width_; ++i) {
        const double* cell = table.data<double>() + i % cells;  // Its centre, scale and offset.
        bounds[0].push_back(-HUGE_VAL);
        bounds[1].push_back((edge - cell[2 * cells]) / cell[cells] + cell[0]);
      }
    }
    std::vector<double> below = share_between(bounds);
    below.resize(kHistogramBins * width_, 1);
    const Array& shares = found_.histogram.emplace(DType::kFloat64, Dims{kHistogramBins, width_});
    for (int64_t i = 0; i < std::ssize(below); ++i)
      shares.data<double>()[i] = below[i] - (i < width_ ? 0 : below[i - width_]);
  }

  void take_spreads() {
    const FieldPair pair = scaling_fields(track_, found_.mode);
    found_.spread_name = pair[1] == "std" ? pair[1] : message(pair[1], " - ", pair[0]);
    found_.spreads = Array(DType::kFloat64, {steps_, width_});
    std::ranges::replace_copy_if(
        spreads_of(exact_, pair, kPerTimestampPrefix), found_.spreads.data<double>(),
        [](double spread) { return spread < kNoSpread; }, double{NAN});
  }

  const Audited& given_;
  TrackOptions track_;
  NormStats exact_;  ///< Of these dimensions.
  int64_t steps_;
  int64_t width_;
  int64_t whole_width_;
  NormStats stored_;  ///< The fields that can be compared.
  Audit found_;
};

}  // namespace

Audit audit(const Audited& given) { return Auditor(given).run(); }

}  // namespace stepform::host
