#include <algorithm>
#include <iterator>

#include "host/message.hpp"
#include "host/reader/survey.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr int64_t kMostStretches = 64;
/// A stretch may cost the decoding of its whole file, or of a row group of pyarrow's default size.
constexpr int64_t kRowGroupFrames = int64_t{1} << 20;
/// A pass should cost so many times what all the stretches do.
constexpr int64_t kPassPerSample = 8;
/// Passing over a row group takes about as long as decoding this many rows.
constexpr int64_t kRowsPerFooter = 50;
constexpr int64_t kFramesJudgedAtOnce = int64_t{1} << 17;
constexpr std::size_t kMostReasonsShown = 3;

/// Numbers from a path or a column may be any, so they wrap where they would overflow.
int64_t number_after(int64_t number, int64_t count) {
  return static_cast<int64_t>(static_cast<std::uint64_t>(number) +
                              static_cast<std::uint64_t>(count));
}

void keep_each_once(std::vector<int64_t>& values) {
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
}

std::string sum_of_widths(const std::vector<int64_t>& widths) {
  std::string text;
  for (const int64_t width : widths) text += message(text.empty() ? "" : " + ", width);
  return text;
}

}  // namespace

std::vector<int64_t> usual_widths(const std::vector<std::vector<int64_t>>& of_files) {
  std::map<std::vector<int64_t>, int64_t> votes;
  for (const auto& widths : of_files) votes[widths] += widths.empty() ? 0 : 1;
  const auto most =
      std::ranges::max_element(of_files, {}, [&](const auto& widths) { return votes[widths]; });
  return most == of_files.end() ? std::vector<int64_t>{} : *most;
}

Survey::Survey(Options options) : options_(std::move(options)) {
  if (options_.episodes) keep_each_once(*options_.episodes);
}

std::optional<std::string> Survey::problem_of(const SurveyedFile& file) {
  const FileContents& contents = file.contents;
  if (options_.widths.empty()) options_.widths = contents.widths;
  if (!contents.widths.empty() && contents.widths != options_.widths) {
    return message(file.name, ": frames have ", sum_of_widths(contents.widths), " values, and ",
                   sum_of_widths(options_.widths), " elsewhere");
  }
  if (file.error || contents.runs.empty()) return file.error;
  auto& names = datasets_[file.dataset].numbering;
  names.emplace(contents.is_numbered, file.name);
  if (names.size() > 1) {
    fail<DataError>(names[false], ": 'episode_index' is missing, but ", names[true], " has it");
  }
  return std::nullopt;
}

std::optional<Survey::Extent> Survey::add(const SurveyedFile& file) {
  const FileContents& contents = file.contents;
  int64_t& next = datasets_[file.dataset].next_number;
  Extent extent{file.number.value_or(next)};
  next = number_after(extent.first_episode, contents.numbers);
  if (const auto problem = problem_of(file)) {
    skipped_.emplace_back(file.name, *problem);
    return std::nullopt;
  }
  const int64_t first = contents.is_numbered ? 0 : extent.first_episode;
  for (const auto [episode, rows] : contents.runs) {
    const int64_t number = number_after(first, episode);
    if (options_.left_out.contains({file.dataset, number})) extent.left_out.push_back(number);
  }
  const bool is_all_bad = !contents.runs.empty() && extent.left_out.size() == contents.runs.size();
  keep_each_once(extent.left_out);
  for (const int64_t number : extent.left_out) {
    skipped_.emplace_back(is_all_bad ? file.name : message(file.name, ", episode ", number),
                          options_.left_out.at({file.dataset, number}));
    if (is_all_bad) return std::nullopt;
  }
  for (const FileContents::Fault& fault : contents.faults) {
    auto& known = faults_.try_emplace({file.dataset, number_after(first, fault.episode)}, fault)
                      .first->second;
    if (known.is_not_finite && !fault.is_not_finite) known = fault;
  }
  add_runs(file, first, extent);
  rows_.push_back(extent.rows);
  return extent;
}

void Survey::add_runs(const SurveyedFile& file, int64_t first, Extent& extent) {
  for (auto [episode, rows] : file.contents.runs) {
    if (is_full()) break;
    const int64_t number = number_after(first, episode);
    const bool is_wanted =
        !options_.episodes || std::ranges::binary_search(*options_.episodes, number);
    if (is_wanted && !std::ranges::binary_search(extent.left_out, number)) {
      if (options_.max_frames) rows = std::min(rows, *options_.max_frames - frames_);
      runs_.push_back({{file.dataset, number}, std::ssize(rows_), rows});
      frames_ += rows;
    }
    extent.rows += rows;
  }
}

void Survey::finish() {
  std::ranges::sort(runs_, {}, [](const Run& run) { return std::pair(run.key, run.file); });
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    if (i == 0 || runs_[i].key != runs_[i - 1].key) episodes_.push_back({runs_[i].key, 0, i});
    episodes_.back().frames += runs_[i].frames;
  }
}

const FileContents::Fault* Survey::fault(const EpisodeKey& key) const {
  const auto found = faults_.find(key);
  return found == faults_.end() ? nullptr : &found->second;
}

std::map<EpisodeKey, std::string> Survey::problems() const {
  std::map<EpisodeKey, std::string> found;
  for (const Episode& episode : episodes_) {
    if (const FileContents::Fault* own = fault(episode.key)) found[episode.key] = own->problem;
  }
  return found;
}

Survey::Judged Survey::judge(bool reaches_chunks, bool has_poses) const {
  Judged judged;
  std::vector<int64_t> suspects;
  for (int64_t place = 0; place < std::ssize(episodes_); ++place) {
    const EpisodeKey& key = episodes_[place].key;
    const FileContents::Fault* own = fault(key);
    if (own != nullptr && (reaches_chunks || !own->is_not_finite)) {
      judged.bad[key] = message(own->problem, ", in episode ", key.second);
    } else if (own != nullptr || has_poses) {
      suspects.push_back(place);
    }
  }
  judged.suspects = divide(kFramesJudgedAtOnce, suspects);
  return judged;
}

std::string Survey::check_found(bool may_be_empty) const {
  std::vector<int64_t> absent;
  if (options_.episodes && !is_full()) {
    std::vector<int64_t> found(episodes_.size());
    std::ranges::transform(episodes_, found.begin(), [](const Episode& e) { return e.key.second; });
    keep_each_once(found);
    std::ranges::set_difference(*options_.episodes, found, std::back_inserter(absent));
  }
  if (!absent.empty() && skipped_.empty())
    fail<DataError>("episode ", absent.front(), " was asked for, but the data has no such episode");
  if (frames_ > 0 || may_be_empty) return ranges(absent);
  std::string reasons;
  for (std::size_t i = 0; i < std::min(skipped_.size(), kMostReasonsShown); ++i)
    reasons += "; " + skipped_[i].second;
  fail<DataError>("there are no frames", reasons);
}

std::vector<int64_t> Survey::holding_files() const {
  std::vector<int64_t> files(runs_.size());
  std::ranges::transform(runs_, files.begin(), &Run::file);
  keep_each_once(files);
  return files;
}

std::vector<EpisodeSet> Survey::divide(int64_t most_frames, std::span<const int64_t> places) const {
  std::vector<EpisodeSet> sets;
  std::optional<int64_t> dataset;
  for (const int64_t place : places) {
    const Episode& episode = episodes_.at(place);
    if (episode.key.first != dataset || episode.frames > most_frames - sets.back().frames) {
      sets.emplace_back();
    }
    dataset = episode.key.first;
    sets.back().numbers.push_back(episode.key.second);
    sets.back().frames += episode.frames;
    for (std::size_t i = episode.first_run; i < runs_.size() && runs_[i].key == episode.key; ++i) {
      sets.back().files.push_back(runs_[i].file);
    }
  }
  for (EpisodeSet& set : sets) keep_each_once(set.files);
  return sets;
}

std::vector<int64_t> Survey::stretches(int64_t frames, int64_t worth) const {
  std::vector<int64_t> places;
  std::vector<int64_t> ends;
  std::vector<int64_t> begun_in(
      rows_.size());  // By file: the frames of the episodes that it begins.
  for (const Episode& episode : episodes_) {
    if (frames >= frames_) places.push_back(std::ssize(ends));
    ends.push_back((ends.empty() ? 0 : ends.back()) + episode.frames);
    begun_in[runs_[episode.first_run].file] += episode.frames;
  }
  if (frames >= frames_) return places;
  const int64_t cost = std::clamp<int64_t>(std::ranges::max(begun_in), 1, kRowGroupFrames);
  const int64_t count = std::clamp<int64_t>(
      std::min(worth / (kPassPerSample * cost), frames * std::ssize(ends) / frames_), 1,
      kMostStretches);
  const auto place_of = [&](int64_t frame) {
    return std::ranges::upper_bound(ends, frame) - ends.begin();
  };
  for (int64_t stretch = 0; stretch < count; ++stretch) {
    const int64_t begin = frames_ * (2 * stretch + 1) / (2 * count);
    const int64_t first = place_of(begin);
    const int64_t end = std::max(place_of(begin + frames / count), first + 1);
    for (int64_t place = first; place < end; ++place) places.push_back(place);
  }
  keep_each_once(places);
  return places;
}

int64_t Survey::repeated_rows(
    std::span<const EpisodeSet> sets,
    const std::function<std::vector<RowGroup>(int64_t file)>& groups_of) const {
  // By file: the first and the last episode of each set that reads it. Both rise.
  std::map<int64_t, std::pair<std::vector<int64_t>, std::vector<int64_t>>> readers;
  for (const EpisodeSet& set : sets) {
    for (const int64_t file : set.files) {
      readers[file].first.push_back(set.numbers.front());
      readers[file].second.push_back(set.numbers.back());
    }
  }
  int64_t repeated = 0;
  for (const auto& [file, ends] : readers) {
    const auto& [firsts, lasts] = ends;
    const int64_t again = std::ssize(firsts) - 1;
    if (again == 0) continue;
    const std::vector<RowGroup> groups = groups_of(file);
    repeated += again * (groups.empty() ? rows_[file] : kRowsPerFooter * std::ssize(groups));
    for (const auto& [rows, bounds] : groups) {
      const auto [least, greatest] = bounds.value_or(std::pair(firsts.front(), lasts.back()));
      const int64_t begun = std::ranges::upper_bound(firsts, greatest) - firsts.begin();
      const int64_t ended = std::ranges::lower_bound(lasts, least) - lasts.begin();
      repeated += rows * std::max<int64_t>(begun - ended - 1, 0);
    }
  }
  return repeated;
}

}  // namespace stepform::host
