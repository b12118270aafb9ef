#include <algorithm>
#include <deque>
#include <filesystem>
#include <functional>
#include <numeric>

#include "host/message.hpp"
#include "host/recipe/fields.hpp"
#include "host/recordings/tree.hpp"
#include "host/rules/words.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/recipe.hpp"

namespace stepform::recordings {
namespace {

// An array above this size must have a byte on disk for so many of its own. In real recordings, the
// array that compresses best is 217 times its stored size, and none is larger than its whole file.
constexpr double kAlwaysReadBytes = 64 << 20;
constexpr int64_t kMostCompression = 10'000;

/// In floating point, since a file may declare any shape.
double product(const int64_t* first, const int64_t* last) {
  return std::accumulate(first, last, 1.0, std::multiplies());
}

bool has_bytes(const std::filesystem::path& location, double wanted) {
  namespace fs = std::filesystem;
  std::error_code error;
  const auto bytes_of = [&](const fs::path& file) {
    const std::uintmax_t size = fs::file_size(file, error);
    return error ? 0 : static_cast<double>(size);
  };
  double found = bytes_of(location);
  using enum fs::directory_options;
  fs::recursive_directory_iterator file(location, follow_directory_symlink | skip_permission_denied,
                                        error);
  for (; found < wanted && file != fs::end(file); file.increment(error)) found += bytes_of(*file);
  return found >= wanted;
}

}  // namespace

int64_t StoredArray::row_bytes() const {
  return std::accumulate(shape.begin() + 1, shape.end(), size_of(dtype), std::multiplies());
}

std::string refusal_of(const Dims& shape, DType dtype) {
  constexpr int64_t kLeastImageSide = 32;
  constexpr double kLeastEncodedImageBytes = 512;
  const double width = shape.rank() == 0 ? 0 : product(shape.begin() + 1, shape.end());
  if (width == 0)
    return host::message("has the shape ", shape, ", and no row of values for a frame");
  const Dims row(shape.begin() + 1, shape.end());
  const auto sides = std::ranges::count_if(row, [](int64_t n) { return n >= kLeastImageSide; });
  if (sides > 1 ||
      (dtype == DType::kUInt8 && (row.rank() > 2 || width >= kLeastEncodedImageBytes))) {
    return host::message("holds images, ", row, " of ", dtype, ", which are never read");
  }
  if (width <= kMaxWidth) return "";
  return host::message("has rows of ", width, " values, and the limit is ", kMaxWidth);
}

Leaves Tree::leaves(const std::string& folder) const {
  // Some recorders store each picture as an array of its own, and a group may hold itself.
  constexpr int kMostListed = 2000;
  constexpr int kMostDepth = 12;
  Leaves found;
  int listed = 0;
  for (std::deque<std::string> inner{""}; !inner.empty(); inner.pop_front()) {
    const std::string below = inner.front();
    Names names = children(folder + below);
    std::ranges::sort(names);
    for (const std::string& child : names) {
      if (++listed > kMostListed) return found;
      const std::string path = below + child;
      if (Node own = node(folder + path); own.is_leaf()) {
        found.emplace_back(path, std::move(own));
      } else if (own.is_group && std::ranges::count(below, '/') < kMostDepth) {
        inner.push_back(path + "/");
      }
    }
  }
  return found;
}

bool Tree::could_hold(const StoredArray& array) const {
  const double declared =
      static_cast<double>(array.rows()) * static_cast<double>(array.row_bytes());
  return declared <= kAlwaysReadBytes || has_bytes(location, declared / kMostCompression);
}

void Tree::check_size(const std::string& path, const StoredArray& array) const {
  if (could_hold(array)) return;
  host::fail<DataError>(name, ": '", path, "' declares ", host::grouped(array.rows()),
                        " rows, which is more than the limit of ", host::grouped(kMostCompression),
                        " times the bytes that are stored");
}

std::shared_ptr<const StoredArray> Tree::vector(const std::string& path) const {
  const Node found = node(path);
  if (!found.array || !found.array->is_vector()) {
    host::fail<DataError>(
        name, ": '", path, "' ",
        found.refusal.empty() ? "does not have one value in each row" : found.refusal);
  }
  check_size(path, *found.array);
  return found.array;
}

void Tree::fail_unknown_layout(const std::string& expected) const {
  constexpr std::size_t kMostNamed = 40;
  Names held;
  for (const auto& [path, leaf] : leaves("")) {
    held.push_back(leaf.array ? host::message(path, " ", leaf.array->shape) : path);
  }
  if (held.empty()) held = children("");
  if (held.size() > kMostNamed) {
    held.resize(kMostNamed);
    held.emplace_back("...");
  }
  host::fail<DataError>(name, ": the layout is unknown, as there is no ", expected, "; it holds ",
                        held.empty() ? "nothing" : host::joined(held));
}

void Tree::refuse_holes(const std::string& path, const StoredArray& array) const {
  if (!array.has_holes()) return;
  refuse("incomplete",
         host::message(
             name, ": parts of '", path,
             "' were never stored, and would be read as its fill value: copy or record it again"),
         accepted);
}

}  // namespace stepform::recordings
