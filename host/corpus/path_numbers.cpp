#include <map>

#include "host/corpus/path_numbers.hpp"
#include "host/corpus/urls.hpp"
#include "host/message.hpp"
#include "host/spelling.hpp"
#include "stepform/recipe.hpp"

namespace stepform::corpus {
namespace {

constexpr std::size_t kMostDigits = 18;

/// The path before its suffix. Empty if it has none.
string_view stem_of(string_view path) {
  const std::size_t dot = path.rfind('.');
  const bool has_suffix = dot != kNowhere && dot + 1 < path.size() &&
                          std::ranges::all_of(path.substr(dot + 1), is_in_word);
  return path.substr(0, has_suffix ? dot : 0);
}

string_view last_digits(string_view text) {
  return text.substr(text.find_last_not_of(kDigits) + 1);
}

bool ends_with_episode_word(string_view text) {
  if (text.ends_with('_') || text.ends_with('-')) text.remove_suffix(1);
  const auto start = std::find_if_not(text.rbegin(), text.rend(), is_letter).base();
  return contains(std::array{"episode", "ep", "demo", "traj", "trajectory"},
                  lowered({start, text.end()}));
}

/// Whether the path fits. If so, `digits` are those of the first `{episode_index}`, if any.
bool fits_template(string_view data_path, string_view path, string_view& digits) {
  const std::size_t open = data_path.find('{');
  const std::size_t close = data_path.find('}', open);
  if (close == kNowhere) return data_path == path;
  if (!path.starts_with(data_path.substr(0, open))) return false;
  path.remove_prefix(open);
  const string_view field = data_path.substr(open + 1);
  const string_view rest = data_path.substr(close + 1);
  if (string_view(field.begin(), std::ranges::find_if_not(field, is_in_word)) == "episode_index") {
    for (std::size_t size = past_digits(path, 0); size > 0; --size) {
      if (!fits_template(rest, path.substr(size), digits)) continue;
      digits = path.substr(0, size);
      return true;
    }
    return false;
  }
  for (std::size_t size = 0, most = next_of(path, "/"); size <= most; ++size) {
    if (fits_template(rest, path.substr(size), digits)) return true;
  }
  return false;
}

}  // namespace

std::string natural_key(string_view path) {
  constexpr std::size_t kWidth = 20;
  std::string key;
  for (std::size_t at = 0; at < path.size(); ++at) {
    const bool begins_number = is_digit(path[at]) && (at == 0 || !is_digit(path[at - 1]));
    if (begins_number) key.append(kWidth - std::min(past_digits(path, at) - at, kWidth), '0');
    key += path[at] == '/' ? '\0' : path[at];
  }
  return key;
}

std::optional<EpisodeInPath> episode_in_name(string_view path) {
  const string_view stem = stem_of(path);
  const string_view digits = last_digits(stem);
  const string_view start = stem.substr(0, stem.size() - digits.size());
  if (digits.empty() || digits.size() > kMostDigits || !ends_with_episode_word(start))
    return std::nullopt;
  return EpisodeInPath{std::string(start).append("*").append(path.substr(stem.size())),
                       *integer_in(digits)};
}

std::optional<EpisodeInPath> episode_in_partition(string_view path) {
  constexpr string_view kColumn = "episode_index=";
  if (path.find("episode_index") == kNowhere) return std::nullopt;
  const std::string plain = unquoted(path);
  const std::vector<string_view> parts = pieces_of(plain, "/");
  std::optional<EpisodeInPath> found;
  std::size_t table = parts[0].size() + 1;  // The end of the folder that has the partitions.
  for (std::size_t i = 1; i + 1 < parts.size(); ++i) {
    string_view part = parts[i];
    if (const std::size_t mark = part.find('='); mark == 0 || mark == kNowhere) {
      if (found) break;
      table = part.data() - plain.data() + part.size() + 1;
    } else if (part.starts_with(kColumn)) {
      part.remove_suffix(part.ends_with(".0") ? 2 : 0);
      if (const auto number = integer_in(part.substr(kColumn.size())))
        found = {plain.substr(0, table), *number};
    }
  }
  return found;
}

std::optional<int64_t> episode_in_template(string_view data_path, string_view path) {
  string_view digits;
  return fits_template(data_path, path, digits) ? integer_in(digits) : std::nullopt;
}

void check_counted_files(const std::vector<std::pair<std::string, std::string>>& files,
                         std::vector<int64_t> episodes, const Names& accept) {
  std::ranges::sort(episodes);
  std::vector<std::optional<int64_t>> numbers;
  std::map<std::optional<int64_t>, int64_t> counts;
  for (const auto& [name, path] : files) {
    const string_view stem = stem_of(path);
    const string_view digits = last_digits(stem.substr(0, stem.find_last_of(kDigits) + 1));
    ++counts[numbers.emplace_back(integer_in(digits))];
  }
  for (int64_t place = 0; place < std::ssize(files); ++place) {
    const int64_t number = numbers[place].value_or(place);
    if (number == place || counts[number] > 1 || !std::ranges::binary_search(episodes, number))
      continue;
    refuse(
        "episodes",
        host::message(files[place].first, " is episode ", place, " to ", host::option("episodes"),
                      ", since files with no 'episode_index' count from 0 in the order of their "
                      "paths: name the files instead"),
        accept);
  }
}

}  // namespace stepform::corpus
