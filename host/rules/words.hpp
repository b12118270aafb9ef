#pragma once

// Numbers, dimensions and options, as the rules' messages spell them.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/message.hpp"
#include "stepform/rotation.hpp"

namespace stepform::host {

/// With so many significant digits, or with `fixed` so many decimals.
inline std::string digits(double value, int count,
                          std::chars_format format = std::chars_format::general) {
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format, count).ptr};
}

/// "35,965"
inline std::string grouped(std::int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(text.begin() + at, ',');
  return text;
}

/// "2.5%"
inline std::string percent(double share) {
  return digits(100 * share, 1, std::chars_format::fixed) + "%";
}

/// "3 ('elbow')", or "3" for a dimension with no name of its own.
inline std::string label(const std::vector<std::string>& names, std::int64_t dimension) {
  const std::string number = std::to_string(dimension);
  const bool has_name = dimension < std::ssize(names) && names[dimension] != number;
  return has_name ? message(number, " ('", names[dimension], "')") : number;
}

/// What a message about a place begins with. It is empty if the place has no name.
inline std::string before(const std::string& place) { return place.empty() ? "" : place + ": "; }

inline std::string lower_case(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// The order that four names from `first` on give a quaternion, as "qw" to "qz" do. No values can.
inline std::optional<Rotation> named_quaternion(const std::vector<std::string>& names,
                                                std::int64_t first) {
  if (first + 4 > std::ssize(names)) return {};
  const std::string& name = names[first];
  const auto at = std::ranges::mismatch(name, names[first + 1]).in1 - name.begin();
  std::string axes;
  for (std::int64_t d = first; d < first + 4; ++d) {
    std::string other = names[d];
    if (other.size() != name.size() || at == std::ssize(name)) return {};
    axes += other[at];
    other[at] = name[at];
    if (other != name) return {};
  }
  axes = lower_case(axes);
  if (axes != "xyzw" && axes != "wxyz") return {};
  return parse_rotation("quat_" + axes);
}

}  // namespace stepform::host
