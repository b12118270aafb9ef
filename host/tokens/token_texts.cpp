#include <algorithm>

#include "host/tokens/token_texts.hpp"

namespace stepform::host {

TokenTexts::TokenTexts(const std::vector<std::string>& spellings, std::int32_t offset)
    : offset_(offset) {
  for (const std::string& spelling : spellings) {
    // The reference's fitting leaves tokens that spell no bytes. `tokenizers` takes those as text.
    const std::string bytes = bytes_spelled_by(spelling).value_or(spelling);
    const auto body = std::ranges::find_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
    Entry& entry = entries_.emplace_back();
    entry.head.assign(bytes.begin(), body);
    for (auto byte = body; byte != bytes.end() && !entry.is_malformed; ++byte) {
      const std::int32_t point = entry.tail.read(*byte);
      if (point >= 0) entry.points.push_back(point + offset);
      entry.is_malformed = point == Utf8Reader::kMalformed;
    }
  }
}

void TokenTexts::append(std::int64_t id, Text& text) const {
  const Entry& entry = entries_[id];
  const auto put = [&](std::span<const std::int32_t> points) {
    if (text.length + std::ssize(points) <= std::ssize(text.room)) {
      std::ranges::copy(points, text.room.begin() + text.length);
    }
    text.length += std::ssize(points);
  };
  for (const char byte : entry.head) {
    const std::int32_t point = text.reader.read(byte);
    if (point >= 0) put({{point + offset_}});
    text.is_malformed |= point == Utf8Reader::kMalformed;
  }
  text.is_malformed |= entry.is_malformed;
  if (entry.points.empty() && entry.tail.is_between_characters()) return;
  text.is_malformed |= !text.reader.is_between_characters();
  put(entry.points);
  text.reader = entry.tail;
}

}  // namespace stepform::host
