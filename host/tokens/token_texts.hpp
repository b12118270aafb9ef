#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "host/tokens/text.hpp"

namespace stepform::host {

/// Each token's bytes, decoded ahead of time as far as they can be, since a token may begin and end
/// inside a character.
class TokenTexts {
 public:
  /// What the ids so far have spelled.
  struct Text {
    std::span<std::int32_t> room;
    std::int64_t length = 0;  ///< It goes on counting past the room.
    Utf8Reader reader{};
    bool is_malformed = false;
  };

  /// `offset` is added to every code point.
  TokenTexts(const std::vector<std::string>& spellings, std::int32_t offset);

  void append(std::int64_t id, Text& text) const;

 private:
  struct Entry {
    std::string head;  ///< The bytes that finish an earlier token's character.
    std::vector<std::int32_t> points;
    Utf8Reader tail;  ///< After the last byte.
    bool is_malformed = false;
  };

  std::vector<Entry> entries_;
  std::int32_t offset_;
};

}  // namespace stepform::host
