#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>
#include <string_view>

#include "host/message.hpp"
#include "host/reader/arrow/tensor_order.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// Metadata is a count, then that many keys and values, each after its length.
std::string_view metadata_at(const char* metadata, std::string_view key) {
  const auto number = [&] {
    std::int32_t value = 0;
    std::memcpy(&value, metadata, sizeof(value));
    metadata += sizeof(value);
    return static_cast<std::size_t>(std::max(value, 0));
  };
  const auto text = [&] {
    const std::size_t size = number();
    metadata += size;
    return std::string_view(metadata - size, size);
  };
  for (std::size_t left = metadata == nullptr ? 0 : number(); left > 0; --left) {
    const bool is_wanted = text() == key;
    if (const std::string_view value = text(); is_wanted) return value;
  }
  return {};
}

/// The integers in a JSON object's list, or none if the member is absent or null.
std::vector<int64_t> integers_at(std::string_view json, const std::string& member) {
  constexpr std::string_view kSpace = " \t\r\n";
  for (std::size_t at = 0; (at = json.find('"' + member + '"', at)) != json.npos;) {
    at = json.find_first_not_of(kSpace, at + member.size() + 2);
    if (at == json.npos || json[at] != ':') continue;  // It was an axis's name.
    at = json.find_first_not_of(kSpace, at + 1);
    std::vector<int64_t> values;
    for (char lead = '['; at < json.size() && json[at] == lead; lead = ',') {
      at = std::min(json.find_first_not_of(kSpace, at + 1), json.size());
      int64_t value = 0;
      const auto [end, error] = std::from_chars(json.data() + at, json.data() + json.size(), value);
      if (error != std::errc{}) break;
      values.push_back(value);
      at = json.find_first_not_of(kSpace, end - json.data());
    }
    return values;
  }
  return {};
}

}  // namespace

bool declares_tensor(const ArrowSchema& column) {
  const std::string_view name = metadata_at(column.metadata, "ARROW:extension:name");
  return name == "arrow.fixed_shape_tensor" || name.starts_with("ray.data.arrow_tensor") ||
         name.starts_with("datasets.features.features.Array");
}

std::vector<int64_t> tensor_order(const ArrowSchema& column, const std::string& label) {
  if (metadata_at(column.metadata, "ARROW:extension:name") != "arrow.fixed_shape_tensor") return {};
  const std::string_view json = metadata_at(column.metadata, "ARROW:extension:metadata");
  const std::vector<int64_t> shape = integers_at(json, "shape");
  const std::vector<int64_t> permutation = integers_at(json, "permutation");
  if (std::ranges::is_sorted(permutation)) return {};

  std::vector<int64_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (shape.size() > kMaxRank || !std::ranges::is_permutation(permutation, axes)) {
    fail<DataError>(label, " has a tensor permutation that does not fit its shape");
  }
  std::vector<int64_t> strides(shape.size());
  for (int64_t axis = std::ssize(shape) - 1, size = 1; axis >= 0; size *= shape[axis--]) {
    if (shape[axis] < 1 || shape[axis] > kMaxWidth / size) {
      fail<DataError>(label, " must have from 1 to ", kMaxWidth, " values in a row");
    }
    strides[axis] = size;
  }
  std::vector<int64_t> order{0};
  for (const int64_t axis : permutation) {
    std::vector<int64_t> longer;
    for (const int64_t first : order) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(first + i * strides[axis]);
    }
    order = std::move(longer);
  }
  return order;
}

}  // namespace stepform::host
