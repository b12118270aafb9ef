#include <algorithm>
#include <cmath>

#include "host/reader/arrow/track_reader.hpp"

namespace stepform::host {

using std::int64_t;

TrackReader::TrackReader(const char* name, const ReadOptions& options)
    : name_(name),
      options_(options),
      checks_precision_(std::ranges::count(options.accept, "precision") == 0) {}

void TrackReader::append(const BatchRows& rows, const Run& run, int64_t expected_rows) {
  if (columns_.empty()) return;
  columns_.measure(rows);
  if (!store_) {
    store_ = RowStore::create(width(), expected_rows, options_.device, options_.allocator);
  }
  for (int64_t done = 0; done < rows.count;) {
    const std::span<float> room =
        store_->extend(std::min(rows.count - done, rows_per_pass(width())));
    const BatchRows part = rows.part(done, std::ssize(room) / width());
    if (options_.keep_rounding) {
      convert_with_rounding(part, room);
    } else {
      convert(part, run, room);
    }
    done += part.count;
  }
}

void TrackReader::convert(const BatchRows& rows, const Run& run, std::span<float> out) {
  columns_.read(rows, out);
  if (options_.require_finite) {
    if (const auto problem = columns_.find_not_finite(out, rows)) fail<DataError>(*problem);
  }
  if (checks_precision_ && columns_.is_finer_than_float() && has_large_values(out)) {
    const auto place = watched_.try_emplace({run.dataset, run.episode}, Watched{run.source, {}});
    place.first->second.loss.add(exact(rows), columns_.width());
  }
}

void TrackReader::convert_with_rounding(const BatchRows& rows, std::span<float> out) {
  const int64_t count = columns_.width();
  const double* values = exact(rows).data();
  for (int64_t row = 0; row < rows.count; ++row, values += count) {
    float* rounded = &out[row * 2 * count];
    for (int64_t i = 0; i < count; ++i) {
      rounded[i] = static_cast<float>(values[i]);
      rounded[count + i] =
          std::isfinite(rounded[i]) ? static_cast<float>(values[i] - rounded[i]) : 0;
    }
  }
}

std::span<const double> TrackReader::exact(const BatchRows& rows) {
  exact_.resize(rows.count * columns_.width());
  columns_.read(rows, std::span(exact_));
  return exact_;
}

std::optional<Array> TrackReader::take() {
  return store_ ? std::optional(std::exchange(store_, nullptr)->finish()) : std::nullopt;
}

void TrackReader::check_precision(std::span<const Source> sources) {
  for (const auto& [episode, watched] : watched_) {
    watched.loss.check(
        message(sources[watched.source].name, ": the ", name_, " of episode ", episode.second),
        options_.accept);
  }
  watched_.clear();
}

}  // namespace stepform::host
