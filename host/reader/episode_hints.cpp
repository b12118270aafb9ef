#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numeric>
#include <span>
#include <string>

#include "host/reader/episode_hints.hpp"

namespace stepform::host {
namespace {

using Words = std::span<const char* const>;

constexpr std::array kEpisodeWords{"episode",       "episodes", "ep",    "trajectory",
                                   "traj",          "trajs",    "demo",  "demos",
                                   "demonstration", "rollout",  "trial", "session"};
constexpr std::array kEnvironmentWords{"env", "environment"};
/// By itself, each of these may be a button or a setting.
constexpr std::array kRecordingWords{"eps", "run", "clip", "game", "recording", "worker"};
constexpr std::array kStepWords{"step", "timestep", "timesteps", "frame", "tick"};

constexpr std::array kNoEnding{""};
constexpr std::array kNumberEndings{"id", "ids", "idx", "index", "num", "number", "no", "nr"};
constexpr std::array kNameEndings{"name", "uuid", "uid", "key"};
constexpr std::array kCountEndings{"count", "counter"};
constexpr std::array kListEndings{"ends",   "endidx",   "endidxs",    "endindices",
                                  "starts", "startidx", "startidxs",  "startindices",
                                  "offset", "offsets",  "boundaries", "len",
                                  "lens",   "length",   "lengths"};
constexpr std::array kFlagEndings{"end", "ended", "done", "over", "begin", "start"};

constexpr std::array kTimeNames{"t", "time", "times", "timestamp", "timestamps"};
constexpr std::array kFlagWords{"", "is", "not", "next"};
constexpr std::array kFlagNames{"done",      "dones",   "terminal",     "terminated",
                                "truncated", "timeout", "termination",  "truncation",
                                "last",      "reset",   "endofepisode", "newepisode"};

/// Its letters and digits, in lower case.
std::string plain_name(std::string_view name) {
  std::string plain;
  for (const unsigned char letter : name) {
    if (letter >= 0x80 || std::isalnum(letter) != 0)
      plain += static_cast<char>(std::tolower(letter));
  }
  return plain;
}

bool is_made_of(std::string_view name, Words words, Words endings) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return name.starts_with(word) && std::ranges::count(endings, name.substr(word.size())) > 0;
  });
}

}  // namespace

Hint hint_of(std::string_view name) {
  if (name == "__index_level_0__") return Hint::kRow;
  const std::string plain = plain_name(name);
  const auto is = [&](Words words, const auto&... endings) {
    return (... || is_made_of(plain, words, endings));
  };
  if (is(kStepWords, kNoEnding, kNumberEndings, kCountEndings)) return Hint::kStep;
  if (plain == "index" || names_a_time(name)) return Hint::kOrder;
  if (is(kEpisodeWords, kNoEnding, kNumberEndings, kNameEndings) ||
      is(kEnvironmentWords, kNoEnding, kNumberEndings) ||
      is(kRecordingWords, kNumberEndings, kNameEndings)) {
    return Hint::kLabel;
  }
  return is(kFlagWords, kFlagNames) || is(kEpisodeWords, kFlagEndings) ? Hint::kFlag : Hint::kNone;
}

bool names_a_step(std::string_view name) {
  return plain_name(name).find("step") != std::string::npos;
}

bool names_a_time(std::string_view name) {
  return name != "timestamp" && is_made_of(plain_name(name), kTimeNames, kNoEnding);
}

bool lists_episodes(std::string_view name) {
  return is_made_of(plain_name(name), kEpisodeWords, kListEndings);
}

bool may_list_episodes(std::string_view name) {
  const std::string plain = plain_name(name);
  return std::ranges::any_of(kListEndings, [&](const char* end) { return plain.ends_with(end); });
}

bool divides_rows(std::span<const double> values, std::int64_t rows) {
  const auto all = static_cast<double>(rows);
  const auto is_count = [](double value) { return value >= 0 && value == std::floor(value); };
  const auto is_part = [&](double value) { return value > 0 && value < all; };
  if (std::ssize(values) >= rows || !std::ranges::all_of(values, is_count) ||
      std::ranges::none_of(values, is_part)) {
    return false;
  }
  return std::accumulate(values.begin(), values.end(), 0.0) == all ||
         (values.back() == all && std::ranges::is_sorted(values));
}

}  // namespace stepform::host
