#include <algorithm>
#include <array>
#include <cctype>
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
constexpr std::array kRecordingWords{"eps",  "run",  "sequence",  "seq",
                                     "clip", "game", "recording", "worker"};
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

constexpr std::array kOrderNames{"t", "time", "times", "timestamps", "index"};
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
  if (is(kOrderNames, kNoEnding)) return Hint::kOrder;
  if (is(kEpisodeWords, kNoEnding, kNumberEndings, kNameEndings) ||
      is(kEnvironmentWords, kNoEnding, kNumberEndings) ||
      is(kRecordingWords, kNumberEndings, kNameEndings)) {
    return Hint::kLabel;
  }
  return is(kFlagWords, kFlagNames) || is(kEpisodeWords, kFlagEndings) ? Hint::kFlag : Hint::kNone;
}

bool lists_episodes(std::string_view name) {
  return is_made_of(plain_name(name), kEpisodeWords, kListEndings);
}

}  // namespace stepform::host
