#pragma once

// FAST writes a chunk's coefficients as text, one code point each. This is what it needs of text.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace stepform::host {

inline constexpr std::int32_t kFirstSurrogate = 0xD800;
inline constexpr int kMostBytesOfCharacter = 4;

constexpr bool is_character(std::int32_t point) {
  return (point >= 0 && point < kFirstSurrogate) || (point >= 0xE000 && point <= 0x10FFFF);
}

/// Writes a character as UTF-8, and returns the end of it.
inline char* write_utf8(std::int32_t point, char* out) {
  const auto put = [&](int mark, int shift) {
    *out++ = static_cast<char>(mark | (point >> shift & 0x3F));
  };
  if (point < 0x80) {
    *out++ = static_cast<char>(point);
    return out;
  }
  if (point < 0x800) {
    put(0xC0, 6);
  } else if (point < 0x10000) {
    put(0xE0, 12);
    put(0x80, 6);
  } else {
    put(0xF0, 18);
    put(0x80, 12);
    put(0x80, 6);
  }
  put(0x80, 0);
  return out;
}

/// Reads UTF-8 a byte at a time, strictly: no surrogate, and no character in more bytes than
/// needed.
class Utf8Reader {
 public:
  static constexpr std::int32_t kIncomplete = -1;
  static constexpr std::int32_t kMalformed = -2;

  /// The character that this byte completes, or one of those two.
  std::int32_t read(char given) {
    const auto byte = static_cast<std::uint8_t>(given);
    if (missing_ > 0) {
      if ((byte & 0xC0) != 0x80) return kMalformed;
      point_ = point_ << 6 | (byte & 0x3F);
      if (--missing_ > 0) return kIncomplete;
      return point_ >= least_ && is_character(point_) ? point_ : kMalformed;
    }
    if (byte < 0x80) return byte;
    if (byte < 0xC0 || byte >= 0xF8) return kMalformed;
    missing_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    least_ = byte < 0xE0 ? 0x80 : byte < 0xF0 ? 0x800 : 0x10000;
    point_ = byte & 0x3F >> missing_;
    return kIncomplete;
  }

  bool is_between_characters() const { return missing_ == 0; }

 private:
  std::int32_t point_ = 0;
  std::int32_t least_ = 0;
  std::int32_t missing_ = 0;
};

struct Utf8Character {
  std::int32_t point;  ///< Negative for a byte that begins no character.
  std::size_t size;
};

/// What `text`, which is not empty, begins with.
inline Utf8Character first_character(std::string_view text) {
  Utf8Reader reader;
  std::int32_t point = Utf8Reader::kIncomplete;
  std::size_t size = 0;
  while (point == Utf8Reader::kIncomplete && size < text.size()) point = reader.read(text[size++]);
  return {point, point < 0 ? 1 : size};
}

bool is_letter(std::int32_t point);
bool is_number(std::int32_t point);

/// GPT-2's pattern. No token spans two of the pieces that it cuts text into.
inline constexpr std::string_view kPiecePattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// The length of the first piece of `text`, which is not empty.
std::size_t first_piece(std::span<const std::int32_t> text);

/// A byte-level vocabulary spells each byte as one printable character. These are the bytes of such
/// a spelling, or none if it has another character.
std::optional<std::string> bytes_spelled_by(std::string_view spelling);

}  // namespace stepform::host
