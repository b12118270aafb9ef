#include <algorithm>

#include "host/rules/tables.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

std::size_t characters_in(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

TextLines table_of(std::vector<TextLines> rows) {
  std::vector<std::size_t> widths(rows.at(0).size());
  for (TextLines& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      row.at(i) = escaped(row[i]);
      widths[i] = std::max(widths[i], characters_in(row[i]));
    }
  }
  TextLines lines;
  for (const TextLines& row : rows) {
    std::string line = row[0];
    line.append(widths[0] - characters_in(row[0]), ' ');
    for (std::size_t i = 1; i < widths.size(); ++i)
      line.append(2 + widths[i] - characters_in(row[i]), ' ').append(row[i]);
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

std::string text_of_lines(const TextLines& lines) {
  std::string text;
  for (const std::string& line : lines)
    (text += &line == lines.data() ? "" : "\n") += escaped(line);
  return text;
}

}  // namespace stepform::host
