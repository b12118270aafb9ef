#include <algorithm>
#include <numeric>
#include <set>
#include <span>

#include "host/layout/case_folding.hpp"
#include "host/layout/joints.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/spelling.hpp"
#include "host/tokens/text.hpp"
#include "stepform/reader.hpp"

namespace stepform {
namespace {

using host::Joints;
using host::message;
using host::NamedSpans;
using host::Pairs;
using JointNames = std::span<const std::string>;
using Joint = std::u32string;

/// Declared rates are the same within this factor, so that 29.97 is 30.
constexpr double kSameDeclaredRate = 1.01;

/// What a name says besides the joint: LeRobot has called one "main_pan", and later "pan.pos".
constexpr std::array<std::u32string_view, 7> kBeforeAJoint{
    U"main_", U"leader_", U"follower_", U"action_", U"actions_", U"state_", U"observation_state_"};
constexpr std::array<std::u32string_view, 2> kAfterAJoint{U"_pos", U"_position"};

std::u32string folded_point(std::int32_t point) {
  for (const auto& [first, last, step, shift] : host::kFoldedRuns) {
    if (point < first) break;
    if (point <= last && (point - first) % step == 0) return {static_cast<char32_t>(point + shift)};
  }
  for (const auto& row : host::kFoldedToSeveral) {
    if (point < row[0]) break;
    if (point == row[0]) return {row + 1, row + (row[3] == 0 ? 3 : 4)};
  }
  return {static_cast<char32_t>(point)};
}

/// The name in lower case, with one '_' for each run of what is no letter or number, and without
/// the words that are around a joint.
Joint joint_named(const std::string& name) {
  Joint joint;
  for (const char32_t folded : host::case_folded(name)) {
    const auto own = static_cast<std::int32_t>(folded);
    const bool is_kept = host::is_letter(own) || host::is_number(own);
    if (is_kept || !joint.ends_with(U'_')) joint += is_kept ? folded : U'_';
  }
  const auto before = std::ranges::find_if(
      kBeforeAJoint, [&](std::u32string_view word) { return joint.starts_with(word); });
  if (before != kBeforeAJoint.end()) joint.erase(0, before->size());
  const auto after = std::ranges::find_if(
      kAfterAJoint, [&](std::u32string_view word) { return joint.ends_with(word); });
  if (after != kAfterAJoint.end()) joint.resize(joint.size() - after->size());
  return joint;
}

/// Pairs the names whose spelling is on each side just once.
template <class Spell>
void pair_unique(JointNames names, JointNames others, const Spell& spell, Pairs& pairs) {
  std::map<decltype(spell(names[0])), std::array<std::vector<std::int64_t>, 2>> places;
  for (std::int64_t i = 0; i < std::ssize(names); ++i) places[spell(names[i])][0].push_back(i);
  for (std::int64_t i = 0; i < std::ssize(others); ++i) places[spell(others[i])][1].push_back(i);
  for (const auto& [name, sides] : places) {
    if (name.empty() || sides[0].size() != 1 || sides[1].size() != 1) continue;
    pairs[sides[0][0]] = sides[1][0];
  }
}

/// For each name, the place of the one other that is the same, or else of the same joint.
Pairs by_name(JointNames names, JointNames others) {
  Pairs pairs;
  pair_unique(names, others, joint_named, pairs);
  pair_unique(names, others, [](const std::string& name) { return name; }, pairs);
  return pairs;
}

std::vector<std::string> names_of_spans(const NamedSpans& spans) {
  std::vector<std::string> names;
  for (const auto& [name, span] : spans) names.push_back(name);
  return names;
}

/// Inside two spans of one name and width, by name if all names match, and else in order.
void pair_spans(const Joints& own, const Joints& other, NamedSpans Joints::* kind, Pairs& pairs) {
  for (const auto& [i, j] : by_name(names_of_spans(own.*kind), names_of_spans(other.*kind))) {
    const Span span = (own.*kind)[i].second;
    const Span theirs = (other.*kind)[j].second;
    if (span.size() != theirs.size()) continue;
    const Pairs inside = by_name(JointNames(own.names).subspan(span.start, span.size()),
                                 JointNames(other.names).subspan(theirs.start, span.size()));
    const bool all_match = std::ssize(inside) == span.size();
    for (std::int64_t k = 0; k < span.size(); ++k) {
      pairs[span.start + k] = theirs.start + (all_match ? inside.at(k) : k);
    }
  }
}

/// A group outranks a name, since names such as "motor_0" only count the dimensions.
Pairs places_in(const Joints& own, const Joints& other) {
  Pairs pairs;
  pair_spans(own, other, &Joints::columns, pairs);
  for (const auto& [dimension, place] : by_name(own.names, other.names)) pairs[dimension] = place;
  pair_spans(own, other, &Joints::groups, pairs);
  return pairs;
}

std::multiset<Joint> named_joints(const Joints& joints) {
  std::multiset<Joint> named;
  for (const std::string& name : joints.names) {
    if (!name.empty()) named.insert(joint_named(name));
  }
  return named;
}

/// Whether they are all one word with a number after it.
bool only_count(std::multiset<Joint> joints, std::multiset<Joint> others) {
  joints.merge(others);
  std::set<Joint> stems;
  for (const Joint& joint : joints) {
    Joint stem = joint;
    while (!stem.empty() && host::is_number(static_cast<std::int32_t>(stem.back()))) {
      stem.pop_back();
    }
    if (stem == joint) return false;
    stems.insert(stem);
  }
  return stems.size() == 1;
}

std::set<std::pair<Joint, std::int64_t>> sized_groups(const Joints& joints) {
  std::set<std::pair<Joint, std::int64_t>> groups;
  for (const auto& [name, span] : joints.groups) groups.emplace(joint_named(name), span.size());
  return groups;
}

/// Whether they cannot be the same joints, in any order.
bool contradict(const Joints& own, const Joints& other) {
  const std::multiset<Joint> mine = named_joints(own);
  const std::multiset<Joint> theirs = named_joints(other);
  const bool are_named = mine.size() == own.names.size() && theirs.size() == mine.size();
  const bool have_groups = !own.groups.empty() && !other.groups.empty();
  if (are_named && !(have_groups && only_count(mine, theirs))) return mine != theirs;
  const auto some = sized_groups(own);
  const auto others = sized_groups(other);
  return !std::ranges::includes(some, others) && !std::ranges::includes(others, some);
}

std::string in_words(const Joints& joints) {
  if (std::ranges::count(joints.names, "") == 0) return host::joined(joints.names);
  std::vector<std::string> spans;
  for (const auto& [name, span] : joints.groups.empty() ? joints.columns : joints.groups) {
    spans.push_back(message(name, "[", span.start, ":", span.stop, "]"));
  }
  return host::joined(spans);
}

/// Of several with one name, as where a column is read twice, the last counts.
template <class Named>
NamedSpans spans_by_name(const std::vector<std::pair<Named, Span>>& all) {
  NamedSpans spans;
  std::map<std::string, std::size_t> places;
  for (const auto& [item, span] : all) {
    const std::size_t place = places.emplace(item.name, spans.size()).first->second;
    spans.resize(places.size());
    spans[place] = {item.name, span};
  }
  return spans;
}

/// The group, in the column that now holds it. Unset if its dimensions no longer lie together.
std::optional<Group> moved_group(Group group, Span span, const std::vector<std::int64_t>& place,
                                 const Layout& moved) {
  const auto [first, last] = std::ranges::minmax(std::span(place).subspan(span.start, span.size()));
  if (last - first + 1 != span.size()) return std::nullopt;
  for (const auto& [column, own] : moved.column_spans(group.role)) {
    if (!own.contains(first) || !own.contains(last)) continue;
    group.column = column.name;
    group.start = first - own.start;
    group.end = last + 1 - own.start;
    return group;
  }
  return std::nullopt;
}

/// With dimension `order[i]` of the role in place `i`.
Layout reordered(const Layout& layout, Role role, const std::vector<std::int64_t>& order) {
  std::vector<std::int64_t> place(order.size() + 1);  // A last column may have no dimension.
  for (std::int64_t i = 0; i < std::ssize(order); ++i) place[order[i]] = i;
  auto columns = layout.column_spans(role);
  std::ranges::stable_sort(columns, {}, [&](const auto& own) { return place[own.second.start]; });

  Layout moved = layout;
  moved.columns(role).clear();
  const std::vector<std::string> names = layout.declared_names(role);
  auto stored = order.begin();
  for (auto& [column, span] : columns) {
    std::vector<std::string>& own = column.dimension_names;
    own.clear();
    while (std::ssize(own) < span.size()) own.push_back(names[*stored++]);
    if (std::ranges::count(own, "") > 0) own.clear();
    moved.columns(role).push_back(column);
  }

  moved.groups.clear();
  const NamedSpans spans = spans_by_name(layout.group_spans(role));
  for (const Group& group : layout.groups) {
    const auto read = std::ranges::find(spans, group.name, &NamedSpans::value_type::first);
    if (group.role != role || read == spans.end()) {
      moved.groups.push_back(group);
    } else if (const auto own = moved_group(group, read->second, place, moved)) {
      moved.groups.push_back(*own);
    }
  }
  return moved;
}

std::vector<double> rates_of_both(const Layout& first, const Layout& other) {
  std::set<double> rates;
  for (const Layout* layout : {&first, &other}) {
    for (const double rate : layout->rates()) rates.insert(rate);
  }
  return {rates.begin(), rates.end()};
}

bool is_one_rate(const Layout& first, const Layout& other) {
  const std::vector<double> rates = rates_of_both(first, other);
  const bool is_measured =
      (first.fps_is_measured && first.fps) || (other.fps_is_measured && other.fps);
  return rates.empty() ||
         rates.back() <= rates.front() * (is_measured ? kSameRate : kSameDeclaredRate);
}

std::string rates_in_words(const Layout& layout) {
  std::string text;
  for (const double rate : layout.rates()) text += message(text.empty() ? "" : " and ", rate);
  return text;
}

void merge_names(Layout& first, const Layout& other, Role role) {
  if (first.width(role) != other.width(role)) return;
  const auto is_unnamed = [](const std::string& name) { return name.empty(); };
  const std::vector<std::string> names = other.declared_names(role);
  if (std::ranges::any_of(names, is_unnamed)) return;
  if (!std::ranges::all_of(first.declared_names(role), is_unnamed)) return;
  auto next = names.begin();
  for (Column& column : first.columns(role)) {
    column.dimension_names.assign(next, next + column.width());
    next += column.width();
  }
}

void merge_groups(Layout& first, const Layout& other) {
  if (!first.groups.empty()) return;
  std::map<std::string, std::string> own_names;  // Of each of the other's columns.
  for (const Role role : host::kRoles) {
    const std::vector<Column>& own = first.columns(role);
    const std::vector<Column>& theirs = other.columns(role);
    if (!std::ranges::equal(own, theirs, {}, &Column::width, &Column::width)) continue;
    for (std::size_t i = 0; i < own.size(); ++i) own_names[theirs[i].name] = own[i].name;
  }
  for (const Group& group : other.groups) {
    if (!own_names.contains(group.column)) continue;
    first.groups.emplace_back(group).column = own_names.at(group.column);
    first.groups_problem.clear();
  }
}

void merge_rates(Layout& first, const Layout& other) {
  if (!is_one_rate(first, other)) {
    first.pooled_fps = rates_of_both(first, other);
    first.fps.reset();
    first.fps_is_integer = first.fps_is_integer || other.fps_is_integer;
  } else if (std::pair(!other.fps, other.fps_is_measured) <
             std::pair(!first.fps, first.fps_is_measured)) {
    first.fps = other.fps;
    first.fps_is_measured = other.fps_is_measured;
    first.fps_is_integer = other.fps_is_integer;
  }
}

}  // namespace

std::u32string host::case_folded(const std::string& text) {
  std::u32string folded;
  for (std::string_view rest = text; !rest.empty();) {
    const auto [point, size] = first_character(rest);
    folded += folded_point(point < 0 ? '_' : point);
    rest.remove_prefix(size);
  }
  return folded;
}

Joints host::joints_in(const Layout& layout, Role role) {
  return {layout.declared_names(role), spans_by_name(layout.group_spans(role)),
          spans_by_name(layout.column_spans(role))};
}

void host::check_order(const Layout& layout, Role role, const Joints& wanted,
                       const std::vector<std::string>& accept) {
  const Joints stored = joints_in(layout, role);
  if (stored.names.size() != wanted.names.size()) return;
  const auto is_in_place = [](const auto& pair) { return pair.first == pair.second; };
  if (!contradict(stored, wanted) && std::ranges::all_of(places_in(wanted, stored), is_in_place)) {
    return;
  }
  refuse("other_joints",
         message("the episodes have the ", name_of(role), " ", in_words(stored),
                 ", and the statistics have ", in_words(wanted),
                 ": use a Recipe's chunker, which puts joints in order, or compute them again"),
         accept);
}

Pairs Layout::namesakes() const {
  return places_in(host::joints_in(*this, Role::kActions), host::joints_in(*this, Role::kState));
}

Reordered conformed(Layout layout, const Layout& like, const RecipeOptions& options,
                    const std::string& name, const std::string& like_name) {
  check_rates(layout, like, options, name, like_name);
  Orders orders;
  for (const Role role : host::kRoles) {
    if (layout.width(role) != like.width(role)) continue;
    const Joints stored = host::joints_in(layout, role);
    const Joints wanted = host::joints_in(like, role);
    std::vector<std::int64_t> order(layout.width(role));
    std::iota(order.begin(), order.end(), 0);
    for (const auto& [dimension, place] : places_in(wanted, stored)) order[dimension] = place;
    if (contradict(stored, wanted) || std::set(order.begin(), order.end()).size() < order.size()) {
      refuse("other_joints",
             message(name, " has the ", host::name_of(role), " ", in_words(stored), ", and ",
                     like_name, " has ", in_words(wanted), ": fit a recipe for each robot"),
             options.accept);
    } else if (!std::ranges::is_sorted(order)) {
      layout = reordered(layout, role, order);
      orders[role] = std::move(order);
    }
  }
  return {std::move(layout), std::move(orders)};
}

void check_rates(const Layout& layout, const Layout& like, const RecipeOptions& options,
                 const std::string& name, const std::string& like_name) {
  const bool is_in_steps = options.window.horizon > 1 || options.window.state_steps.size() > 1 ||
                           host::summing_of(options);
  if (layout.rates().empty() || !is_in_steps || is_one_rate(layout, like)) return;
  const std::string other = rates_in_words(like);
  refuse("other_fps",
         message(name, " has ", rates_in_words(layout), " fps",
                 other.empty() ? "" : message(", and ", like_name, " has ", other),
                 ", so their steps span other times: bring them to one rate with ",
                 host::option("fps"), ", or fit a recipe for each"),
         options.accept);
}

Layout merged(Layout first, const Layout& other) {
  for (const Role role : host::kRoles) {
    if (first.columns(role).empty()) first.columns(role) = other.columns(role);
    merge_names(first, other, role);
  }
  merge_groups(first, other);
  merge_rates(first, other);
  return first;
}

}  // namespace stepform
