#pragma once

// Scanning the bytes of paths and URLs, which need not be text.

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stepform::corpus {

using Names = std::vector<std::string>;
using std::int64_t;
using std::string_view;

inline constexpr std::size_t kNowhere = string_view::npos;
inline constexpr string_view kDigits = "0123456789";

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
inline bool is_letter(char c) { return lower(c) >= 'a' && lower(c) <= 'z'; }
/// Every byte beyond ASCII counts as part of a word.
inline bool is_in_word(char c) {
  return is_letter(c) || is_digit(c) || c == '_' || static_cast<unsigned char>(c) >= 0x80;
}

inline std::string lowered(string_view text) {
  std::string made(text);
  std::ranges::transform(made, made.begin(), lower);
  return made;
}

template <class Range>
bool contains(const Range& names, string_view name) {
  return std::ranges::find(names, name) != std::ranges::end(names);
}

/// The place of the first of `any` from `first` on, or else the end.
inline std::size_t next_of(string_view text, string_view any, std::size_t first = 0) {
  return std::min(text.find_first_of(any, first), text.size());
}

/// The end of the digits that begin at `first`.
inline std::size_t past_digits(string_view text, std::size_t first) {
  return std::min(text.find_first_not_of(kDigits, first), text.size());
}

/// Nothing unless all of the text is an integer that fits.
inline std::optional<int64_t> integer_in(string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc{} && end == text.data() + text.size();
  return is_whole ? std::optional(number) : std::nullopt;
}

inline string_view without_last_slashes(string_view text) {
  return text.substr(0, text.find_last_not_of('/') + 1);
}

/// What lies between the `separators`, empty pieces too.
inline std::vector<string_view> pieces_of(string_view text, string_view separators) {
  std::vector<string_view> pieces;
  for (std::size_t first = 0; first <= text.size(); first += pieces.back().size() + 1) {
    pieces.push_back(text.substr(first, next_of(text, separators, first) - first));
  }
  return pieces;
}

template <class Range>
std::string listed(const Range& names, string_view between = ", ") {
  std::string text;
  bool is_first = true;
  for (const auto& name : names) {
    text.append(is_first ? "" : between).append(name);
    is_first = false;
  }
  return text;
}

}  // namespace stepform::corpus
