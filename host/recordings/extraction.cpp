#include <algorithm>
#include <cstring>

#include "host/message.hpp"
#include "host/reader/arrow/value_type.hpp"
#include "host/reader/episode_hints.hpp"
#include "host/reader/episode_marks.hpp"
#include "host/recipe/fields.hpp"
#include "host/recordings/extraction.hpp"
#include "host/recordings/optional_columns.hpp"
#include "stepform/reader.hpp"
#include "stepform/recipe.hpp"

namespace stepform::recordings {
namespace {

constexpr const char* kNumber = "episode_index";

bool is_among(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

Names with_usual_actions(Names names) {
  names.insert(names.end(), kActionColumns.begin(), kActionColumns.end());
  return names;
}

/// Isaac Lab stores an episode that it reset and never stepped.
bool is_unstepped(const Tree& tree, const std::string& folder) {
  if (folder.empty() || folder == "data/" || !tree.node(folder).is_group) return false;
  const Names names = tree.children(folder);
  return names.empty() || names == Names{"initial_state"};
}

int64_t bytes_of(const Array& array) { return array.view().size() * size_of(array.view().dtype); }

/// Of arrays of one dtype, and one shape of row.
Array concatenate(const std::vector<Array>& parts) {
  if (parts.size() == 1) return parts[0];
  Dims shape = parts[0].shape();
  shape[0] = 0;
  for (const Array& part : parts) shape[0] += part.shape()[0];
  Array whole(parts[0].view().dtype, shape);
  char* out = whole.data<char>();
  for (const Array& part : parts) out = std::copy_n(part.data<char>(), bytes_of(part), out);
  return whole;
}

/// MATLAB, for one, stores [width, frames]. The times show that, or a size that no robot has,
/// unless another array has a row for each of the few frames.
void refuse_transposed(const Tree& tree, const std::string& folder, const std::string& column,
                       const StoredArray& actions, int64_t times) {
  constexpr int64_t kMostJoints = 128;  // A humanoid with both hands has fewer.
  const Dims& shape = actions.shape;
  if (shape.rank() != 2 || shape[0] < 2 || shape[0] > kMostJoints || shape[1] <= shape[0] + 1)
    return;
  const auto shows_frames = [&](const auto& leaf) {
    const auto& other = leaf.second.array;
    const bool has_rows = leaf.second.rows == shape[0] || leaf.second.rows == shape[0] + 1;
    return has_rows && (!other || other->row_shape() != actions.row_shape());
  };
  if (times != shape[1] &&
      (shape[1] <= kMostJoints || std::ranges::any_of(tree.leaves(folder), shows_frames))) {
    return;
  }
  refuse("episodes",
         host::message(tree.name, ": '", folder, column, "' is ", shape, ", and would be read as ",
                       shape[0], " frames: if its last axis counts the frames, transpose it"),
         tree.accepted);
}

/// The first `rows` of the usual actions of the first `episodes`, if the tree numbers its own.
std::vector<Array> first_actions(const Tree& tree, const Layout& layout, int64_t episodes,
                                 int64_t rows) {
  constexpr int64_t kBlockBytes = 1 << 16;
  std::vector<Array> found;
  for (const Folder& folder : layout.folders) {
    if (!layout.is_numbered) break;
    const auto actions = usual_actions(tree, folder.path);
    if (!actions || !tree.could_hold(*actions)) continue;
    Cursor cursor(actions, kBlockBytes);
    int64_t row = 0;
    for (const int64_t end : layout.ends.empty() ? std::vector{actions->rows()} : layout.ends) {
      std::vector<Array> parts;
      for (const int64_t stop = std::min(row + std::min(rows, end - row), actions->rows());
           row < stop;) {
        parts.push_back(cursor.rows(row, std::min(cursor.load(row, stop), stop) - row));
        row += parts.back().shape()[0];
      }
      if (!parts.empty()) found.push_back(concatenate(parts));
      if (std::ssize(found) == episodes) return found;
      row = end;
    }
  }
  return found;
}

}  // namespace

int64_t Cursor::load(int64_t first, int64_t stop) {
  if (first_ <= first && first < end_) return end_;
  const int64_t chunk = std::min(array_->chunk_rows, array_->rows());
  first_ = first - first % chunk;
  const int64_t chunks =
      std::clamp<int64_t>(block_rows_ / chunk, 1, (stop - first_ - 1) / chunk + 1);
  end_ = std::min(first_ + chunks * chunk, array_->rows());
  held_ = {};  // Never two blocks at once.
  held_ = array_->read(first_, end_);
  return end_;
}

Array Cursor::rows(int64_t first, int64_t count) const {
  Dims shape = held_.shape();
  shape[0] = count;
  char* const start = held_.data<char>() + (first - first_) * array_->row_bytes();
  return {std::shared_ptr<void>(held_.memory(), start), held_.view().dtype, shape};
}

Extraction::Extraction(const Tree& tree, const Layout& layout, Request request)
    : tree_(tree), layout_(layout), request_(std::move(request)) {
  const auto first = std::ranges::find_if(
      layout.folders, [&](const Folder& folder) { return !is_unstepped(tree, folder.path); });
  is_done_ = first == layout.folders.end();
  if (is_done_) return;
  first_ = first->path;

  const Names selected = select();
  for (const std::string& column : selected) {
    if (column != kNumber && !is_among(columns_, column)) columns_.push_back(column);
  }
  const Names& asked = request_.named.empty() ? columns_ : request_.named;
  Names leads = with_usual_actions(asked.empty() ? Names{} : Names{asked[0]});
  leads.insert(leads.end(), columns_.begin(), columns_.end());
  const auto lead = std::ranges::find_if(
      leads, [&](const std::string& column) { return find(column).is_leaf(); });
  lead_ = lead == leads.end() ? leads[0] : *lead;
  if (const auto actions = find(lead_).array;
      actions && layout.ends.empty() && std::ranges::count(kActionColumns, lead_) > 0) {
    refuse_transposed(tree, first_, lead_, *actions, find("timestamp").rows);
  }
  std::erase_if(columns_, [&, frames = find(lead_).array](const std::string& column) {
    const Node own = find(column);
    if (!is_optional(column)) return false;
    if (!frames || (own.rows != frames->rows() && own.rows - 1 != frames->rows())) return true;
    if (own.array && own.array->is_vector()) return false;
    if (column == "timestamp") refuse_times(own);
    return true;
  });
  if (is_among(selected, kNumber)) {
    adds_numbers_ = layout.numbers_in.empty();
    if (!adds_numbers_) columns_.emplace_back(kNumber);
  }
  usual_columns_ = columns_;
  if (!layout.ends.empty()) check_ends(open(first_));
}

/// Listing a file takes longer than reading a short episode, so it is seldom done.
Names Extraction::select() {
  const Names actions = with_usual_actions(request_.named);
  for (const std::string& column : actions) find(column);
  for (const std::string& column : layout_.actions) find(column);
  for (const char* column : kStateColumns) find(column);
  find("timestamp");
  for (const std::string& column : first_.empty() ? tree_.children("") : Names{}) {
    if (host::hint_of(column) != host::Hint::kNone && !host::names_an_episode(column) &&
        host::mark_of(column) == host::kNoMark) {
      find(column);
    }
  }
  const auto state = std::ranges::find_if(
      layout_.states, [&](const std::string& column) { return find(column).may_hold_numbers; });
  if (state != layout_.states.end()) state_ = {*state};
  for (bool is_listed = !request_.is_final;; is_listed = true) {
    if (is_listed) {
      Leaves all = tree_.leaves(first_);
      for (auto& leaf : found_) {
        if (std::ranges::count(all, leaf.first, &Leaves::value_type::first) == 0)
          all.push_back(std::move(leaf));
      }
      found_ = std::move(all);
    }
    try {
      return select_among_found();
    } catch (const DataError&) {
      if (!is_listed) continue;  // It is raised again, with all the columns.
      const auto is_there = [&](const std::string& column) { return find(column).is_leaf(); };
      if (layout_.is_numbered || !layout_.ends.empty() || std::ranges::any_of(actions, is_there))
        throw;
      const std::string wanted =
          request_.named.empty() ? actions[0] + "' or '" + actions[1] : actions[0];
      tree_.fail_unknown_layout(
          "'" + wanted + "' at its top, and no group 'data/demo_N', 'traj_N' or 'episode_N'");
    }
  }
}

/// The layout alone says where a row belongs, so arrays of such names are not columns.
Names Extraction::select_among_found() const {
  Names others;
  for (const auto& [column, node] : found_) {
    if (!is_among(layout_.actions, column) && !is_among(state_, column) && !is_placing(column))
      others.push_back(column);
  }
  if (layout_.is_numbered) others.emplace_back(kNumber);
  return request_.select(layout_.actions, state_, others);
}

Node Extraction::find(const std::string& column) {
  const auto known = std::ranges::find(found_, column, &Leaves::value_type::first);
  if (known != found_.end()) return known->second;
  if (is_among(absent_, column)) return {};
  Node node = tree_.node(first_ + column);
  if (node.is_leaf()) {
    found_.emplace_back(column, node);
  } else {
    absent_.push_back(column);
  }
  return node;
}

bool Extraction::is_optional(const std::string& column) const {
  return recordings::is_optional(column, request_.named);
}

std::shared_ptr<const StoredArray> Extraction::array(const std::string& folder,
                                                     const std::string& column) {
  const std::string& path = column == kNumber ? layout_.numbers_in : column;
  const Node node = folder == first_ ? find(path) : tree_.node(folder + path);
  if (node.array) return node.array;
  if (node.is_leaf()) host::fail<DataError>(tree_.name, ": '", folder, path, "' ", node.refusal);
  Names held;
  for (const auto& leaf : tree_.leaves(folder)) held.push_back(leaf.first);
  host::fail<DataError>(tree_.name, ": '", folder.substr(0, folder.size() - 1), "' has no column '",
                        path, "', but ", held.empty() ? "no arrays" : host::joined(held));
}

int64_t Extraction::open(const std::string& folder) {
  const auto lead = array(folder, lead_);
  tree_.check_size(folder + lead_, *lead);
  refuse_stacked(folder, lead->shape);
  cursors_.clear();
  for (const std::string& column : columns_) {
    const auto own = column == lead_ ? lead : array(folder, column);
    if (!has_row_for_each(*own, lead->rows())) {
      host::fail<DataError>(tree_.name, ": '", folder, column, "' has ", own->rows(),
                            " rows, and '", folder, lead_, "' has ", lead->rows());
    }
    if (own->shape != lead->shape) tree_.check_size(folder + column, *own);
    cursors_.emplace_back(own, tree_.block_bytes);
  }
  return lead->rows();
}

/// Actions of [episodes, steps, width] look like one episode of matrices.
void Extraction::refuse_stacked(const std::string& folder, const Dims& lead) const {
  constexpr int64_t kMostArms = 4;
  constexpr int64_t kLeastSteps = 32;  // More than a robot has arms, or a hand has joints.
  if (lead.rank() < 3 || lead[1] <= kMostArms) return;
  if (layout_.is_numbered ? lead[0] != 1 : lead[1] < kLeastSteps && lead[1] <= lead[0]) return;
  refuse("episodes",
         host::message(
             tree_.name, ": '", folder, lead_, "' is ", lead,
             ", and its first axis would be read as the frames: if it counts episodes, change the "
             "layout to flat rows, and mark the last of each in an array 'timeouts'"),
         tree_.accepted);
}

void Extraction::refuse_times(const Node& times) const {
  refuse("episodes",
         host::message(tree_.name, ": '", first_, "timestamp' ",
                       times.array ? "has several values in a row" : times.refusal,
                       ", so a pause or another rate would go unseen: store one number in each "
                       "row, or rename it"),
         tree_.accepted);
}

void Extraction::refuse_holes(const std::string& folder) const {
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (!is_optional(columns_[i])) tree_.refuse_holes(folder + columns_[i], cursors_[i].array());
  }
}

void Extraction::check_ends(int64_t rows) const {
  const int64_t last = layout_.ends.back();
  if (rows == last) return;
  const std::string lead =
      host::message(tree_.name, ": '", first_, lead_, "' has ", rows, " rows, ");
  if (layout_.ends_in != kEnds)
    host::fail<DataError>(lead, "and '", layout_.ends_in, "' has ", last);
  const std::string where = host::message(lead, "but '", kEnds, "' ends at ", last);
  if (rows < last) host::fail<DataError>(where);
  int64_t rest = rows;
  for (const int64_t end : layout_.ends) rest -= rest < 0 ? 0 : end;
  if (rest == 0)
    host::fail<DataError>(where, ": it holds the episodes' lengths, and not their running sum");
  refuse("episodes",
         where + ", so the rest would be left out: an end is one past an episode's last row",
         tree_.accepted);
}

std::optional<Extraction::Part> Extraction::next() {
  while (ready_.empty() && !is_done_) {
    if (row_ < stop_) {
      read_block();
    } else if (!(layout_.ends.empty() ? next_folder() : next_run())) {
      flush();
      is_done_ = true;
    }
  }
  if (ready_.empty()) return std::nullopt;
  Part part = std::move(ready_.front());
  ready_.pop_front();
  return part;
}

bool Extraction::next_folder() {
  if (place_ == layout_.folders.size()) return false;
  const auto& [episode, folder] = layout_.folders[place_++];
  if (request_.episodes && layout_.is_numbered && layout_.numbers_in.empty()) {
    const auto wanted = std::ranges::lower_bound(*request_.episodes, episode);
    if (wanted == request_.episodes->end()) return false;
    if (*wanted != episode) {
      const auto lead = tree_.node(folder + lead_).array;
      flush();
      ready_.emplace_back(lead ? lead->rows() : 0);
      return true;
    }
  }
  row_ = stop_ = 0;
  if (columns_ != usual_columns_) flush();
  columns_ = usual_columns_;
  try {
    stop_ = open(folder);
  } catch (const DataError&) {
    if (is_unstepped(tree_, folder)) return true;
    flush();  // A column such as `timestamp` may be in just some episodes.
    std::erase_if(columns_, [&](const std::string& column) { return is_optional(column); });
    stop_ = open(folder);
  }
  if (stop_ == 0) return true;
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const Dims row = cursors_[i].array().row_shape();
    if (const Dims& usual = row_shapes_.emplace(columns_[i], row).first->second; usual != row) {
      host::fail<DataError>(tree_.name, ": '", folder, columns_[i], "' has rows of ", row,
                            ", and earlier episodes have ", usual);
    }
  }
  refuse_holes(folder);
  return true;
}

/// The next wanted episodes that follow one another.
bool Extraction::next_run() {
  const std::vector<int64_t>& ends = layout_.ends;
  const auto is_wanted = [&] {
    return !request_.episodes || !layout_.is_numbered ||
           std::ranges::binary_search(*request_.episodes, static_cast<int64_t>(place_));
  };
  for (; place_ < ends.size() && !is_wanted(); ++place_) row_ = ends[place_];
  if (place_ == ends.size()) return false;
  if (row_ > stop_) ready_.emplace_back(row_ - stop_);
  for (; place_ < ends.size() && is_wanted(); ++place_) stop_ = ends[place_];
  return true;
}

void Extraction::read_block() {
  constexpr int64_t kMostRows = 1 << 16;
  int64_t end = std::min(stop_, row_ + kMostRows);
  for (Cursor& cursor : cursors_) end = std::min(end, cursor.load(row_, stop_));
  Batch block{{}, end - row_};
  for (std::size_t i = 0; i < columns_.size(); ++i)
    block.columns.emplace_back(columns_[i], cursors_[i].rows(row_, block.rows));
  if (adds_numbers_) block.columns.emplace_back(kNumber, episode_numbers(block.rows));
  row_ = end;

  const auto dtype_of = [](const auto& column) { return column.second.view().dtype; };
  if (!held_.empty() &&
      !std::ranges::equal(held_[0].columns, block.columns, {}, dtype_of, dtype_of))
    flush();
  held_bytes_ += block.rows;
  for (const auto& column : block.columns) held_bytes_ += bytes_of(column.second);
  held_.push_back(std::move(block));
  if (!layout_.ends.empty()) refuse_holes(first_);  // Zarr's are found as they are read.
  if (!layout_.ends.empty() || held_bytes_ >= tree_.block_bytes) flush();
}

Array Extraction::episode_numbers(int64_t count) const {
  Array numbers(DType::kInt64, {count});
  auto* const out = numbers.data<int64_t>();
  if (layout_.ends.empty()) {
    std::fill_n(out, count, layout_.folders[place_ - 1].episode);
    return numbers;
  }
  auto end = std::ranges::upper_bound(layout_.ends, row_);
  for (int64_t done = 0; done < count; ++end) {
    const int64_t stop = std::min(*end - row_, count);
    std::fill(out + done, out + stop, end - layout_.ends.begin());
    done = stop;
  }
  return numbers;
}

void Extraction::flush() {
  if (held_.empty()) return;
  Batch batch{held_[0].columns, 0};
  for (const Batch& block : held_) batch.rows += block.rows;
  for (std::size_t i = 0; i < batch.columns.size(); ++i) {
    std::vector<Array> parts;
    parts.reserve(held_.size());
    for (const Batch& block : held_) parts.push_back(block.columns[i].second);
    batch.columns[i].second = concatenate(parts);
  }
  ready_.emplace_back(std::move(batch));
  held_.clear();
  held_bytes_ = 0;
}

std::optional<Names> numeric_columns(const Tree& tree, const Layout& layout) {
  for (const Folder& folder : layout.folders) {
    if (is_unstepped(tree, folder.path)) continue;
    const auto actions = usual_actions(tree, folder.path);
    if (actions && actions->rows() == 0) continue;
    Names columns;
    for (const auto& [column, leaf] : tree.leaves(folder.path)) {
      if (!leaf.array || is_placing(column)) continue;
      if (!actions || has_row_for_each(*leaf.array, actions->rows())) columns.push_back(column);
    }
    return columns;
  }
  return std::nullopt;
}

std::vector<std::size_t> fingerprints(const Tree& tree, const Layout& layout) {
  constexpr int64_t kEpisodes = 4;
  constexpr int64_t kRows = 1024;
  std::vector<std::size_t> found;
  std::string all;
  for (const Array& actions : first_actions(tree, layout, kEpisodes, kRows)) {
    std::vector<float> values(actions.view().size());
    host::ValueType{actions.view().dtype}.with_reader<float>(
        actions.view().data, [&](auto value_at) {
          for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = value_at(i);
        });
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
    const int64_t width = std::ssize(values) / actions.shape()[0];
    if (!std::equal(values.begin() + width, values.end(), values.begin()))
      found.push_back(std::hash<std::string_view>()(bytes));
    all += bytes;
  }
  if (!all.empty()) found.push_back(std::hash<std::string>()(all));
  return found;
}

std::vector<RowGroup> row_groups(const Layout& layout) {
  constexpr int64_t kLeastRows = 1 << 15;  // Reading fewer than this by themselves saves little.
  constexpr int64_t kMostGroups = 1 << 16;
  const std::vector<int64_t>& ends = layout.ends;
  const auto episode_of = [&](int64_t row) {
    return std::ranges::upper_bound(ends, row) - ends.begin();
  };
  const int64_t rows = ends.empty() ? 0 : ends.back();
  std::vector<RowGroup> groups;
  for (int64_t first = 0; first < rows; first += groups.back().rows) {
    const int64_t count = std::min(std::max(kLeastRows, rows / kMostGroups), rows - first);
    groups.push_back({count, episode_of(first), episode_of(first + count - 1)});
  }
  return groups;
}

}  // namespace stepform::recordings
