#include <algorithm>
#include <functional>
#include <numeric>
#include <string_view>

#include "host/checks.hpp"
#include "host/loader/blocks.hpp"
#include "host/loader/order.hpp"
#include "host/message.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr int64_t kBlockBytes = 64 << 20;
/// A block's batches begin this many rows apart, or a multiple, and so on a 16-byte boundary
/// whatever a row holds. Compiled steps (XLA's, Inductor's) load their inputs 16 bytes at a time.
constexpr int64_t kAlignedRows = 16;

int64_t row_bytes(const Chunker& chunker) {
  int64_t bytes = 0;
  for (const auto& [name, shape, dtype] : batch_fields(chunker)) {
    bytes += std::reduce(shape.begin(), shape.end(), size_of(dtype), std::multiplies{});
  }
  return bytes;
}

const BatchField* field_named(const std::vector<BatchField>& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &BatchField::name);
  return found == fields.end() ? nullptr : &*found;
}

std::string described(const BatchField* field) {
  if (field == nullptr) return "missing";
  const int64_t* shape = field->shape.data();
  return message(field->dtype, " ", Dims(shape, shape + field->shape.size()));
}

bool differ_only_in_width(const BatchField* a, const BatchField* b) {
  return a != nullptr && b != nullptr && a->dtype == b->dtype &&
         std::equal(a->shape.begin(), a->shape.end() - 1, b->shape.begin(), b->shape.end() - 1);
}

/// The last run that begins at or before `row`. Rows come at random, so it does not branch.
std::size_t run_of(int64_t row, std::span<const int64_t> first_rows) {
  std::size_t found = 0;
  for (std::size_t left = first_rows.size(); left > 1; left -= left / 2) {
    found += left / 2 * static_cast<std::size_t>(first_rows[found + left / 2] <= row);
  }
  return found;
}

/// The int64 array whose element `i` is `value(i)`.
template <class Function>
Array tabulated(int64_t count, const Function& value) {
  Array made(DType::kInt64, {count});
  auto* const values = made.data<int64_t>();
  for (int64_t i = 0; i < count; ++i) values[i] = value(i);
  return made;
}

/// The mask of each of these sources, from the `flags` of all `source_count`.
Array masks_at(const std::vector<std::uint8_t>& flags, int64_t source_count,
               std::span<const int64_t> sources) {
  const int64_t width = std::ssize(flags) / source_count;
  Array made(DType::kBool, {std::ssize(sources), width});
  auto* next = made.data<std::uint8_t>();
  for (const int64_t source : sources)
    next = std::copy_n(flags.data() + source * width, width, next);
  return made;
}

/// Sorts each block's frames by source, with the place in the block that each came from.
void group_by_source(Blocks& made, const int64_t* frames, const int64_t* sources,
                     std::size_t source_count) {
  auto* const grouped = made.frames.data<int64_t>();
  auto* const places = made.places.emplace(DType::kInt64, made.frames.shape()).data<int64_t>();
  std::vector<int64_t> next(source_count);
  for (Block& block : made.blocks) {
    const int64_t first = block.first;
    const int64_t stop = first + block.size;
    block.counts.resize(source_count);
    for (int64_t i = first; i < stop; ++i) ++block.counts[sources[i]];
    std::exclusive_scan(block.counts.begin(), block.counts.end(), next.begin(), first);
    for (int64_t i = first; i < stop; ++i) {
      const int64_t sorted = next[sources[i]]++;
      grouped[sorted] = frames[i];
      places[sorted] = i - first;
    }
  }
}

}  // namespace

std::vector<BatchField> batch_fields(const Chunker& chunker) {
  std::vector<BatchField> fields;
  const auto add = [&](const char* name, const std::optional<Dims>& shape, DType dtype) {
    if (shape) fields.push_back({name, {shape->begin() + 1, shape->end()}, dtype});
  };
  const ChunkShapes shapes = chunker.shapes(1);
  add("actions", shapes.actions, chunker.options().dtype);
  add("state", shapes.state, chunker.options().dtype);
  add("actions_is_pad", shapes.is_pad, DType::kBool);
  add("state_is_pad", shapes.state_is_pad, DType::kBool);
  return fields;
}

void check_alike(const std::vector<const Chunker*>& chunkers) {
  if (chunkers.empty()) fail("the list of chunkers is empty");
  const std::vector<BatchField> firsts = batch_fields(*chunkers[0]);
  for (std::size_t source = 1; source < chunkers.size(); ++source) {
    const std::vector<BatchField> owns = batch_fields(*chunkers[source]);
    for (const BatchField& field : firsts.size() < owns.size() ? owns : firsts) {
      const BatchField* first = field_named(firsts, field.name);
      const BatchField* own = field_named(owns, field.name);
      if (described(first) == described(own)) continue;
      fail("a row's '", field.name, "' is ", described(own), " in source ", source, ", but ",
           described(first), " in source 0",
           differ_only_in_width(first, own) ? ": give the chunkers the same pad_to" : "");
    }
  }
}

BlockPlanner::BlockPlanner(const std::vector<LabelledSource>& sources, bool is_mixture,
                           int64_t batch_size, int64_t most_batches)
    : is_mixture_(is_mixture), batch_size_(batch_size), pitch_(batch_size) {
  if (sources.empty() || (sources.size() > 1 && !is_mixture) || batch_size < 1) {
    fail("blocks are of one source or a mixture, and a batch has at least one row");
  }
  const int64_t groups = groups_of(batch_size, kAlignedRows);
  const int64_t room = kBlockBytes / row_bytes(*sources[0].chunker) / kAlignedRows / groups;
  if (std::min(room, most_batches) > 1) {
    batches_per_block_ = std::min(room, most_batches);
    pitch_ = groups * kAlignedRows;
  }
  for (const LabelledSource& source : sources) add_source(source);
  if (!is_mixture) return;

  const auto add_masks = [&](const char* name, const auto mask_of) {
    std::vector<std::uint8_t>& flags = masks_.emplace_back(Masks{name, {}}).flags;
    for (const LabelledSource& source : sources) {
      const std::vector<bool>& mask = std::invoke(mask_of, source.chunker);
      flags.insert(flags.end(), mask.begin(), mask.end());
    }
  };
  add_masks("actions_mask", &Chunker::actions_mask);
  const auto has_state_slots = [](const LabelledSource& source) {
    return !source.chunker->options().state_slots.empty();
  };
  if (std::ranges::any_of(sources, has_state_slots)) add_masks("state_mask", &Chunker::state_mask);
}

void BlockPlanner::add_source(const LabelledSource& source) {
  const std::span<const int64_t> offsets = rows_in("offsets", source.offsets);
  if (offsets.empty()) fail("offsets must not be empty");
  const auto numbers = [](const char* name, const std::optional<ConstView>& view, int64_t count) {
    if (view) check_dense(name, *view, DType::kInt64, {count}, {});
    return view ? static_cast<const int64_t*>(view->data) : nullptr;
  };
  const int64_t episodes = std::ssize(offsets) - 1;
  const int64_t* datasets = numbers("dataset_index", source.dataset_index, episodes);
  for (int64_t episode = 0; episode < episodes; ++episode) {
    const int64_t dataset = datasets == nullptr ? 0 : datasets[episode];
    if (!run_datasets_.empty() && run_datasets_.back() == dataset) continue;
    run_rows_.push_back(first_rows_.back() + offsets[episode]);
    run_datasets_.push_back(dataset);
  }
  indices_.push_back(numbers("index", source.index, offsets.back()));
  first_rows_.push_back(first_rows_.back() + offsets.back());
  has_index_ = has_index_ || source.index;
  has_datasets_ = has_datasets_ || source.dataset_index;
}

Array BlockPlanner::spaced(std::span<const int64_t> rows) const {
  const int64_t gap = pitch_ - batch_size_;
  const int64_t gaps = groups_of(std::ssize(rows), batch_size_) - 1;
  Array made(DType::kInt64, {std::ssize(rows) + gaps * gap});
  auto* next = made.data<int64_t>();
  for (; std::ssize(rows) > batch_size_; rows = rows.subspan(batch_size_)) {
    next = std::fill_n(std::copy_n(rows.begin(), batch_size_, next), gap, rows[batch_size_ - 1]);
  }
  std::ranges::copy(rows, next);
  return made;
}

Blocks BlockPlanner::plan(const ConstView& rows) const {
  const std::span<const int64_t> given = rows_in("rows", rows);
  const auto end = static_cast<std::uint64_t>(first_rows_.back());
  if (given.empty() || std::ranges::any_of(given, [=](std::uint64_t row) { return row >= end; })) {
    fail("there must be rows, and all of them in the sources");
  }
  Blocks made{.blocks = {}, .frames = spaced(given), .places = {}, .labels = {}};
  const int64_t count = made.frames.shape()[0];
  for (int64_t first = 0; first < count; first += made.blocks.back().size) {
    made.blocks.push_back({first, std::min(batches_per_block_ * pitch_, count - first)});
  }

  const int64_t* const row = made.frames.data<int64_t>();
  std::optional<Array> sources;
  if (is_mixture_) {
    const std::span firsts(first_rows_.data(), indices_.size());
    sources =
        tabulated(count, [=](int64_t i) { return static_cast<int64_t>(run_of(row[i], firsts)); });
  }
  const int64_t* const source = sources ? sources->data<int64_t>() : nullptr;
  const Array frames = tabulated(count, [&](int64_t i) {
    return source == nullptr ? row[i] : row[i] - first_rows_[source[i]];
  });
  add_labels(made, frames, sources);
  if (is_mixture_) group_by_source(made, frames.data<int64_t>(), source, indices_.size());
  return made;
}

/// While `made.frames` still has the rows.
void BlockPlanner::add_labels(Blocks& made, const Array& frames,
                              const std::optional<Array>& sources) const {
  const int64_t count = frames.shape()[0];
  const int64_t* const row = made.frames.data<int64_t>();
  const int64_t* const frame = frames.data<int64_t>();
  const int64_t* const source = sources ? sources->data<int64_t>() : nullptr;
  made.labels.emplace_back("frames", frames);
  if (source != nullptr) {
    made.labels.emplace_back("source", *sources);
    for (const Masks& masks : masks_) {
      made.labels.emplace_back(masks.name,
                               masks_at(masks.flags, std::ssize(indices_), rows_in(*sources)));
    }
  }
  const auto index_of = [&](int64_t i) {
    const int64_t* index = indices_[source == nullptr ? 0 : source[i]];
    return index == nullptr ? frame[i] : index[frame[i]];
  };
  if (has_index_) made.labels.emplace_back("index", tabulated(count, index_of));
  const auto dataset_of = [&](int64_t i) { return run_datasets_[run_of(row[i], run_rows_)]; };
  // In a mixture, "source" is the chunker.
  const char* dataset_name = is_mixture_ ? "dataset" : "source";
  if (has_datasets_) made.labels.emplace_back(dataset_name, tabulated(count, dataset_of));
}

}  // namespace stepform::host
