#pragma once

#include <string>
#include <vector>

namespace stepform::host {

using TextLines = std::vector<std::string>;

/// Lines in which the first column is flush left, and the others flush right.
TextLines table_of(std::vector<TextLines> rows);

/// The lines as text for a terminal, with escape codes spelled out.
std::string text_of_lines(const TextLines& lines);

}  // namespace stepform::host
