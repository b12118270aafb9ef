#include <algorithm>

#include "host/message.hpp"
#include "stepform/reader.hpp"

namespace stepform {

std::string lerobot_files(const std::string& data_path, const std::string& source) {
  if (data_path.empty()) return "data/*/*.parquet";
  if (data_path.starts_with('/') || ("/" + data_path + "/").find("/../") != std::string::npos) {
    host::fail<DataError>(source, ": data_path '", data_path, "' leaves the dataset's folder");
  }
  // LeRobot's have two. Matching a path tries each length for each of them.
  constexpr int kMostFields = 8;
  if (std::ranges::count(data_path, '{') > kMostFields) {
    host::fail<DataError>(source, ": data_path has more than ", kMostFields, " fields in braces");
  }
  std::string pattern;
  for (std::size_t i = 0; i < data_path.size(); ++i) {
    const char letter = data_path[i];
    const std::size_t close = letter == '{' ? data_path.find('}', i) : std::string::npos;
    if (close != std::string::npos) {
      if (!pattern.ends_with('*')) pattern += '*';
      i = close;
    } else if (letter == '*' || letter == '?' || letter == '[') {
      pattern += {'[', letter, ']'};
    } else {
      pattern += letter;
    }
  }
  return pattern;
}

}  // namespace stepform
