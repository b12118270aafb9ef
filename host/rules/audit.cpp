#include <algorithm>
#include <cmath>
#include <span>

#include "host/message.hpp"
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

class Auditor {
 public:
  explicit Auditor(const Audited& given)
      : given_(given),
        track_(given.view.track(Role::kActions)),
        steps_(given.exact.at("per_timestamp_mean").shape()[0]),
        width_(given.exact.at("per_timestamp_mean").shape()[1]) {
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
      const FieldPair pair = fields_of(found_.mode, track_);
      found_.problems.push_back(message("there is no ", prefix, pair[0], " and ", prefix, pair[1]));
    }
    show_fields(has_only_steps ? kPerTimestampPrefix : "");
    for (const Scaling mode : judged) {
      for (const std::string& prefix : prefixes(mode)) compare(mode, prefix);
    }
    count_outside(std::ranges::count(judged, Scaling::kQuantile) > 0);
    if (!there.empty()) normalize_extremes();
    return std::move(found_);
  }

 private:
  /// Those under which the stored statistics have both of a mode's fields.
  Prefixes prefixes(Scaling mode) const {
    const FieldPair pair = fields_of(mode, track_);
    Prefixes found{"", kPerTimestampPrefix};
    std::erase_if(found, [&](const std::string& prefix) {
      return !stored_.contains(prefix + pair[0]) || !stored_.contains(prefix + pair[1]);
    });
    return found;
  }

  /// Keeps a stored field, cut to the data's steps and width. Gives its fault, if it has one.
  std::string take_field(const std::string& name, const Array& field) {
    const Dims& shape = field.shape();
    const Dims& needed = given_.exact.at(name).shape();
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
      if (!given_.exact.contains(name) || (is_by_step && given_.role == Role::kState)) continue;
      const std::string fault = take_field(name, field);
      const std::string plain =
          name.substr(is_by_step ? std::string(kPerTimestampPrefix).size() : 0);
      const auto needs = [&](Scaling mode) {
        return std::ranges::count(fields_of(mode, track_), plain) > 0;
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
      for (const std::string& name : fields_of(mode, track_)) {
        show(stored_, name, &Audit::Dimension::stored);
        show(given_.exact, name, &Audit::Dimension::exact);
      }
    }
  }

  /// A rarely used cell must have its min and max if quantiles scale it, and else may.
  NormStats expected_quantiles(const std::string& prefix) const {
    const std::vector<bool> of_role = relative_dimensions(given_.parts, given_.width);
    std::vector<bool> is_relative;
    is_relative.reserve(width_);
    for (const int64_t place : given_.places) is_relative.push_back(of_role.at(place));
    NormStats wide = widened(given_.exact, track_, is_relative);
    const FieldPair pair = fields_of(Scaling::kQuantile, track_);
    const std::vector<double> theirs = spreads_of(stored_, pair, prefix);
    const std::vector<double> ours = spreads_of(wide, pair, prefix);
    const bool is_needed =
        track_.mode == Scaling::kQuantile && given_.view.convention != Convention::kOpenvla;
    for (int64_t cell = 0; cell < std::ssize(ours); ++cell) {
      if (2 * theirs[cell] >= ours[cell] || (is_needed && is_scaled_by_mode(track_, cell % width_)))
        continue;
      for (const std::string& name : pair)
        wide[prefix + name].data<double>()[cell] = cells_of(given_.exact, prefix + name)[cell];
    }
    return wide;
  }

  void compare(Scaling mode, const std::string& prefix) {
    const NormStats exact = mode == Scaling::kQuantile ? expected_quantiles(prefix) : given_.exact;
    const FieldPair pair = fields_of(mode, track_);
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

  void count_outside(bool judges) {
    const Prefixes there = prefixes(Scaling::kQuantile);
    if (there.empty()) return;
    const FieldPair pair = fields_of(Scaling::kQuantile, track_);
    const std::vector<double> slacks = slacks_of(given_.exact, "");
    const Array bounds(DType::kFloat64, {2, 2 * std::ssize(there), steps_, width_});
    auto* bound = bounds.data<double>();
    for (const int end : {0, 1}) {
      for (const std::string& prefix : there) {
        const std::span cells = cells_of(stored_, prefix + pair[end]);
        for (const int outward : {0, 2 * end - 1}) {  // Each as it is, and then with the slack.
          for (int64_t i = 0; i < steps_ * width_; ++i)
            *bound++ = cells[i % std::ssize(cells)] + outward * slacks[i % width_];
        }
      }
    }
    const std::vector<double> inside = given_.share_between(bounds);
    const auto [low, high] = track_.quantiles.value_or(NormalizerOptions{}.quantiles);
    // Among few values, the two extremes are outside even exact quantiles.
    const double most = low + 1 - high + kExcessOutside +
                        2 / std::ranges::min(cells_of(given_.exact, "per_timestamp_count"));
    for (int64_t d = 0; d < width_; ++d) {
      found_.dimensions[d].outside = std::round(1e12 * (1 - inside.at(d))) / 1e12;
      for (int64_t i = 0; judges && i < std::ssize(there); ++i) {
        const double share = 1 - inside.at((2 * i + 1) * width_ + d);
        if (share <= most) continue;
        found_.dimensions[d].problems.push_back(
            message(digits(100 * share, 1, std::chars_format::fixed),
                    "% of the values lie outside ", there[i], pair[0], " to ", there[i], pair[1]));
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
    found_.normalizer = used.normalizer(given_.role, stored_, width_);
    std::vector<double> largest(width_);
    const Array y(DType::kFloat64, {steps_, width_});
    for (const char* const end : {"per_timestamp_min", "per_timestamp_max"}) {
      found_.normalizer->normalize(given_.exact.at(end).view(), y.view());
      for (int64_t i = 0; i < steps_ * width_; ++i)
        largest[i % width_] = std::max(largest[i % width_], std::abs(y.data<double>()[i]));
    }
    std::vector<int64_t> flat(width_);
    const std::vector<double> spreads = spreads_of(stored_, fields_of(found_.mode, track_),
                                                   found_.per_timestamp ? kPerTimestampPrefix : "");
    for (int64_t i = 0; i < std::ssize(spreads); ++i)
      flat[i % width_] += static_cast<int64_t>(spreads[i] < kNoSpread);
    for (int64_t d = 0; d < width_; ++d) {
      found_.dimensions[d].largest_normalized = largest[d];
      found_.dimensions[d].no_spread_cells = flat[d];
    }
  }

  const Audited& given_;
  TrackOptions track_;
  int64_t steps_;
  int64_t width_;
  NormStats stored_;  ///< The fields that can be compared.
  Audit found_;
};

}  // namespace

Audit audit(const Audited& given) { return Auditor(given).run(); }

}  // namespace stepform::host
