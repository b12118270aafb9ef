#include <algorithm>
#include <array>

#include "host/tokens/text.hpp"
#include "host/tokens/unicode_classes.hpp"

namespace stepform::host {
namespace {

enum class CharacterClass : std::uint8_t { kOther, kLetter, kNumber, kSpace };

constexpr CharacterClass search_class(std::int32_t point) {
  const auto* after =
      std::ranges::upper_bound(kUnicodeRuns, static_cast<std::uint32_t>(4 * point + 3));
  return static_cast<CharacterClass>(after[-1] % 4);
}

/// All that normalized values reach.
constexpr auto kNearClasses = [] {
  std::array<CharacterClass, 0x800> classes{};
  const std::uint32_t* run = kUnicodeRuns;
  for (std::uint32_t point = 0; point < classes.size(); ++point) {
    if (run[1] / 4 == point) ++run;
    classes[point] = static_cast<CharacterClass>(*run % 4);
  }
  return classes;
}();

CharacterClass class_of(std::int32_t point) {
  return point < std::ssize(kNearClasses) ? kNearClasses[point] : search_class(point);
}

/// The byte that each character spells, or -1. Printable bytes spell themselves, and the others
/// take the characters from 256 on, in their order.
constexpr auto kSpelledBytes = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0, spare = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[is_printable ? byte : spare++] = byte;
  }
  return bytes;
}();

}  // namespace

bool is_letter(std::int32_t point) { return class_of(point) == CharacterClass::kLetter; }

bool is_number(std::int32_t point) { return class_of(point) == CharacterClass::kNumber; }

std::size_t first_piece(std::span<const std::int32_t> text) {
  if (text[0] == '\'') {
    for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
      if (text.size() > ending.size() && std::equal(ending.begin(), ending.end(), &text[1])) {
        return 1 + ending.size();
      }
    }
  }
  const CharacterClass kind = class_of(text[text[0] == ' ' && text.size() > 1 ? 1 : 0]);
  std::size_t end = 1;
  while (end < text.size() && class_of(text[end]) == kind) ++end;
  // A run of spaces leaves its last to what follows.
  return kind == CharacterClass::kSpace && end > 1 && end < text.size() ? end - 1 : end;
}

std::optional<std::string> bytes_spelled_by(std::string_view spelling) {
  std::string bytes;
  Utf8Reader reader;
  for (const char byte : spelling) {
    const std::int32_t point = reader.read(byte);
    if (point == Utf8Reader::kIncomplete) continue;
    if (point < 0 || point >= std::ssize(kSpelledBytes) || kSpelledBytes[point] < 0) return {};
    bytes += static_cast<char>(kSpelledBytes[point]);
  }
  return reader.is_between_characters() ? std::optional(bytes) : std::nullopt;
}

}  // namespace stepform::host
