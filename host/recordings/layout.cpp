#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "host/message.hpp"
#include "host/reader/arrow/value_type.hpp"
#include "host/reader/episode_hints.hpp"
#include "host/reader/episode_marks.hpp"
#include "host/recordings/layout.hpp"
#include "stepform/recipe.hpp"

namespace stepform::recordings {
namespace {

using Vectors = std::map<std::string, Array>;  // The values of arrays that have one in each row.

template <class Range>
bool holds(const Range& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

bool is_action_name(std::string_view name) { return holds(kActionColumns, name); }

/// The N of a name such as "demo_N".
std::optional<int64_t> number_after(std::string_view word, const std::string& name) {
  constexpr std::size_t kMostDigits = 18;
  const std::size_t first = word.size() + 1;
  const bool matches = name.size() > first && name.size() - first <= kMostDigits &&
                       name.starts_with(word) && name[first - 1] == '_' &&
                       name.find_first_not_of("0123456789", first) == std::string::npos;
  return matches ? std::optional(std::stoll(name.substr(first))) : std::nullopt;
}

bool is_demo(const std::string& name) { return number_after("demo", name).has_value(); }
bool is_robomimics(const std::string& name) { return name == "data" || name == "mask"; }

/// Calls `body` with a function from a row to its value.
template <class Body>
void with_values(const Array& values, const Body& body) {
  host::ValueType{values.view().dtype}.with_reader<double>(values.view().data, body);
}

/// Whole numbers get all their digits.
std::string number_text(double value) {
  const bool is_whole = std::abs(value) < 0x1p63 && value == std::trunc(value);
  return is_whole ? std::to_string(static_cast<int64_t>(value)) : host::message(value);
}

/// The rows that differ from the one before.
int64_t count_changes(const Array& values) {
  const int64_t size = size_of(values.view().dtype);
  const auto* bytes = static_cast<const char*>(values.view().data);
  int64_t changes = 0;
  for (int64_t row = 1; row < values.shape()[0]; ++row, bytes += size) {
    changes += std::memcmp(bytes, bytes + size, size) != 0 ? 1 : 0;
  }
  return changes;
}

bool starts_again(const Array& counts) {
  bool falls = false;
  with_values(counts, [&](auto value_at) {
    for (int64_t row = 1; row < counts.shape()[0]; ++row)
      falls |= value_at(row) < value_at(row - 1);
  });
  return falls;
}

// Diffusion Policy

Layout replay_buffer(const Tree& tree) {
  if (const Node node = tree.node(kEnds); !node.is_leaf() && !node.is_group) {
    tree.fail_unknown_layout(host::message("'", kEnds, "' beside the arrays in 'data'"));
  }
  const auto array = tree.vector(kEnds);
  const Array values = array->whole();
  if (array->rows() > 0) tree.refuse_holes(kEnds, *array);
  Layout layout{.folders = {{0, "data/"}}, .ends_in = kEnds};
  double last = 0;
  with_values(values, [&](auto value_at) {
    for (int64_t entry = 0; entry < array->rows(); ++entry) {
      const double end = value_at(entry);
      if (end != std::trunc(end) || end < last || end >= 0x1p63) {
        host::fail<DataError>(
            tree.name, ": '", kEnds,
            "' must be whole numbers that never fall, and not the episodes' lengths, but entry ",
            entry, " is ", number_text(end));
      }
      layout.ends.push_back(static_cast<int64_t>(end));
      last = end;
    }
  });
  if (last > 0) return layout;
  const auto has_rows = [](const auto& leaf) {
    return leaf.second.array && leaf.second.array->rows() > 0;
  };
  if (std::ranges::any_of(tree.leaves("data/"), has_rows)) {
    refuse("episodes",
           host::message(tree.name, ": '", kEnds,
                         "' has no episode, so every row would be left out: mend it"),
           tree.accepted);
  }
  return {};
}

// robomimic, ManiSkill and Minari

/// Beside an episode, a link or a group like it may. Elsewhere it takes actions or demos.
bool may_hold_episodes(const Tree& tree, const std::string& path, const std::string& sibling) {
  if (const Node node = tree.node(path); !node.is_group) {
    return !sibling.empty() && !node.array && node.may_hold_numbers;
  }
  const Names usual = sibling.empty() ? Names{} : tree.children(sibling);
  return std::ranges::any_of(tree.children(path + "/"), [&](const std::string& name) {
    return is_action_name(name) || holds(usual, name) || is_demo(name);
  });
}

/// A group in `folder` for each episode, called `word` and its number.
Layout groups(const Tree& tree, const std::string& folder, std::string_view word, Names states) {
  Layout layout{.folders = {}, .states = std::move(states)};
  Names beside;
  for (const std::string& name : tree.children(folder)) {
    if (const auto number = number_after(word, name)) {
      layout.folders.push_back({*number, folder + name + "/"});
    } else {
      beside.push_back(folder + name);
    }
  }
  std::ranges::sort(layout.folders);
  const auto twice = std::ranges::adjacent_find(layout.folders, {}, &Folder::episode);
  if (twice != layout.folders.end()) {
    host::fail<DataError>(
        tree.name, ": ", std::ranges::count(layout.folders, twice->episode, &Folder::episode),
        " groups in '", folder.empty() ? "/" : folder.substr(0, folder.size() - 1),
        "' have the number ", twice->episode);
  }
  const auto check = [&](const std::string& other, const std::string& sibling) {
    if (!may_hold_episodes(tree, other, sibling)) return;
    refuse("episodes",
           host::message(tree.name, ": '", other,
                         "' would be left out, since only groups that are called ", folder, word,
                         "_N are episodes: rename it, or move it to a file of its own"),
           tree.accepted);
  };
  for (const std::string& other : beside) check(other, layout.folders.back().path);
  for (const std::string& other : folder.empty() ? Names{} : tree.children("")) {
    if (!is_robomimics(other)) check(other, "");
  }
  return layout;
}

// ALOHA and D4RL

/// Adds a flag's mark to the rows that have a 1. Returns the first other value but 0, with its row.
std::optional<std::string> add_marks(const Array& flags, std::uint8_t mark,
                                     std::vector<std::uint8_t>& marks) {
  std::optional<std::string> odd;
  with_values(flags, [&](auto value_at) {
    std::uint8_t* const out = marks.data();
    const int64_t rows = std::ssize(marks);
    std::uint8_t has_odd = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const double value = value_at(row);
      out[row] |= value == 1 ? mark : 0;
      has_odd |= value != 1 && value != 0 ? 1 : 0;
    }
    for (int64_t row = 0; has_odd != 0 && !odd; ++row) {
      const double value = value_at(row);
      if (value != 1 && value != 0) odd = host::message("row ", row, " is ", number_text(value));
    }
  });
  return odd;
}

/// Divides the rows by those of the `vectors` that are flags of that length, as a table's are.
void divide_by_flags(const Tree& tree, const Vectors& vectors, int64_t rows, Layout& layout) {
  std::vector<std::uint8_t> marks(rows);
  for (const auto& [path, values] : vectors) {
    const host::EpisodeMark mark = host::mark_of(path);
    if (mark == host::kNoMark || values.shape()[0] != rows) continue;
    // An array such as `episode_start` may also hold a row's number, or a time.
    if (const auto odd = add_marks(values, mark, marks); odd && mark != host::kFirstRow) {
      host::fail<DataError>(tree.name, ": '", path, "' must be 0 or 1, but ", *odd);
    }
    if (layout.ends_in.empty()) layout.ends_in = path;
  }
  layout.ends = host::episode_ends(marks);
  layout.is_numbered = layout.ends.size() > 1;
}

bool is_flag_name(const std::string& name) {
  constexpr std::array kOtherFlags{"next.dones", "timeout", "termination", "truncation"};
  return host::mark_of(name) != host::kNoMark || holds(kOtherFlags, name);
}

/// "episodes_ends" is taken for "episode_ends".
bool speaks_of_several(std::string name, std::initializer_list<std::string_view> endings) {
  if (const std::size_t at = name.find("s_"); at != std::string::npos) name.erase(at, 1);
  return host::speaks_of_episodes(std::move(name), endings);
}

bool is_lengths_name(const std::string& name) {
  return speaks_of_several(name, {"len", "lens", "length", "lengths"});
}

bool may_tell_episodes_apart(const std::string& name) {
  return host::names_an_episode(name) || is_flag_name(name) || is_lengths_name(name) ||
         name == "episodes" || name == "frame_index" || host::lists_episodes(name) ||
         speaks_of_several(name, {"id", "ids", "idx", "index"});
}

/// A flag may change once within an episode, and a number may not. Without a value for each row,
/// `episode_starts` lists rows.
bool seems_to_divide(const std::string& name, const Array& values, bool is_by_row) {
  if (name == "frame_index") return starts_again(values);
  if (is_lengths_name(name)) return values.shape()[0] > 1;
  const bool lists_rows = !is_by_row && host::mark_of(name) == host::kFirstRow;
  return name != "first" && count_changes(values) > (is_flag_name(name) && !lists_rows ? 1 : 0);
}

/// Whether an array such as `lengths` has those of episodes that make up the actions.
bool lists_parts(const Tree& tree, const std::string& name, const StoredArray& actions) {
  const auto array = host::may_list_episodes(name) ? tree.node(name).array : nullptr;
  if (!array || !array->is_vector() || array->rows() >= actions.rows() || !tree.could_hold(*array))
    return false;
  std::vector<double> values(array->rows());
  with_values(array->whole(), [&](auto value_at) {
    for (int64_t row = 0; row < array->rows(); ++row) values[row] = value_at(row);
  });
  return host::divides_rows(values, actions.rows());
}

/// A vectorized simulator saves actions of [steps, environments, width], and a flag for each.
void refuse_environments(const Tree& tree, const std::string& name, const Dims& flags) {
  if (host::mark_of(name) == host::kNoMark || flags.rank() < 2 || flags[1] < 2) return;
  const auto actions = usual_actions(tree, "");
  if (!actions || actions->shape.rank() < 2 || actions->shape[1] != flags[1]) return;
  refuse("episodes",
         host::message(tree.name, ": '", name, "' is ", flags, ", as if of ", flags[1],
                       " environments, whose actions would be read side by side as one episode: "
                       "store each one's rows after the other's, with a flag on its last"),
         tree.accepted);
}

/// One episode, unless an array beside the actions divides them as in a table.
Layout flat(const Tree& tree, const Names& top) {
  Layout layout{
      .folders = {{0, ""}}, .states = {"observations/qpos", "observations"}, .is_numbered = false};
  Vectors vectors;
  for (const char* flag : {"terminals", "timeouts"}) {  // D4RL's, which must be usable.
    if (holds(top, flag)) vectors[flag] = tree.vector(flag)->whole();
  }
  std::optional<int64_t> rows;
  if (!vectors.empty()) {
    layout.ends_in = vectors.begin()->first;
    rows = vectors.begin()->second.shape()[0];
    if (const int64_t other = vectors.rbegin()->second.shape()[0]; other != *rows) {
      host::fail<DataError>(tree.name, ": the arrays differ in length: 'terminals' has ", *rows,
                            " rows, and 'timeouts' ", other);
    }
  }
  for (const std::string& name : top) {
    if (vectors.contains(name) || !may_tell_episodes_apart(name)) continue;
    const auto array = tree.node(name).array;
    if (array) refuse_environments(tree, name, array->shape);
    if (array && array->is_vector() && tree.could_hold(*array)) vectors[name] = array->whole();
  }
  if (rows) {
    divide_by_flags(tree, vectors, *rows, layout);
    return layout;
  }
  if (holds(top, "action") && holds(top, "base_action")) layout.actions = {"action", "base_action"};
  if (vectors.empty() && std::ranges::none_of(top, host::may_list_episodes)) return layout;

  const auto actions = usual_actions(tree, "");
  for (const auto& [name, values] : vectors) {
    if (actions && values.shape()[0] != actions->rows()) continue;
    if (host::mark_of(name) != host::kNoMark) rows = values.shape()[0];
    if (host::names_an_episode(name) && count_changes(values) > 0) {
      layout.numbers_in = name;
      layout.is_numbered = true;
      return layout;
    }
  }
  Layout divided = layout;
  if (rows) divide_by_flags(tree, vectors, *rows, divided);
  if (divided.is_numbered) return divided;
  const auto divides = [&](const std::string& name) {
    const auto found = vectors.find(name);
    if (found == vectors.end()) return actions && lists_parts(tree, name, *actions);
    const Array& values = found->second;
    return seems_to_divide(name, values, !actions || values.shape()[0] >= actions->rows());
  };
  for (const std::string& name : top) {
    if (!divides(name)) continue;
    refuse("episodes",
           host::message(tree.name, ": '", name,
                         "' seems to tell episodes apart, but the file would be read as one: mark "
                         "the last row of each in an array 'terminals' or 'timeouts'"),
           tree.accepted);
  }
  return layout;
}

/// CALVIN has a file for each frame, whose vectors would be read as so many frames of one value.
void refuse_one_frame(const Tree& tree) {
  const auto actions = usual_actions(tree, "");
  if (!actions || actions->shape.rank() > 1) return;
  bool has_other_length = false;
  for (const auto& [path, leaf] : tree.leaves("")) {
    if (!leaf.array) continue;
    const bool fits = has_row_for_each(*leaf.array, actions->rows());
    if (fits && leaf.array->shape.rank() > 1) return;
    has_other_length = has_other_length || !fits;
  }
  if (!has_other_length) return;
  refuse("episodes",
         host::message(tree.name, ": its arrays differ in length, as if it were one frame with ",
                       actions->rows(),
                       " actions, like CALVIN's files: stack an episode's frames in one file"),
         tree.accepted);
}

}  // namespace

std::shared_ptr<const StoredArray> usual_actions(const Tree& tree, const std::string& folder) {
  for (const char* column : kActionColumns) {
    if (auto array = tree.node(folder + column).array) return array;
  }
  return nullptr;
}

Layout layout_of(const Tree& tree, std::string_view container) {
  if (container == "Zarr") return replay_buffer(tree);
  if (container == "npz") refuse_one_frame(tree);
  const Names top = tree.children("");
  if (holds(top, "meta") && holds(tree.children("meta/"), "episode_ends"))
    return replay_buffer(tree);
  if (holds(top, "terminals") || holds(top, "timeouts")) return flat(tree, top);
  const Node data = holds(top, "data") ? tree.node("data") : Node{};
  if (!data.array && data.may_hold_numbers)
    host::fail<DataError>(tree.name, ": 'data' ", data.refusal);
  if (data.is_group) {
    const Names inner = tree.children("data/");
    if (inner.empty() ? std::ranges::all_of(top, is_robomimics)
                      : std::ranges::any_of(inner, is_demo)) {
      return groups(tree, "data/", "demo", {});
    }
  }
  if (std::ranges::any_of(top, is_action_name)) return flat(tree, top);
  for (const std::string& name : top) {
    if (number_after("traj", name))
      return groups(tree, "", "traj", {"obs", "obs/state", "obs/agent/qpos"});
    if (number_after("episode", name))
      return groups(tree, "", "episode", {"observations", "observations/observation"});
  }
  return flat(tree, top);
}

void keep_split(const Tree& tree, const Names& listed, Layout& layout) {
  std::set<std::string> wanted;
  for (const std::string& name : listed) wanted.insert("data/" + name + "/");
  std::erase_if(layout.folders,
                [&](const Folder& folder) { return !wanted.contains(folder.path); });
  for (const Folder& folder : layout.folders) wanted.erase(folder.path);
  if (wanted.empty()) return;
  host::fail<DataError>(tree.name, ": the filter key lists ", *wanted.begin(),
                        ", which is not there");
}

}  // namespace stepform::recordings
