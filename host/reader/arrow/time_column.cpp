#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "host/message.hpp"
#include "host/reader/arrow/text_column.hpp"
#include "host/reader/arrow/time_column.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr double kUnknownTime = std::numeric_limits<double>::quiet_NaN();

/// What the Arrow format of a column says of its unit.
void read_unit(std::string_view format, Clock& clock) {
  constexpr std::string_view kUnits = "smun";
  constexpr std::array kSeconds{1.0, 1e-3, 1e-6, 1e-9};
  const bool is_time = format.size() > 2 && format[0] == 't';
  const std::size_t unit = is_time ? kUnits.find(format[2]) : std::string_view::npos;
  if (unit < kSeconds.size()) clock.tick = kSeconds[unit];
  clock.counts_whole_ticks = format.size() == 1 && format.find_first_of("cCsSiIlL") == 0;
}

/// Takes the parts of a time off the front of some text.
struct TimeText {
  std::string_view rest;

  bool take(std::string_view any) {
    const bool is_there = !rest.empty() && any.find(rest[0]) != std::string_view::npos;
    rest.remove_prefix(is_there ? 1 : 0);
    return is_there;
  }

  bool take(std::size_t digits, int64_t& number) {
    if (std::min(rest.find_first_not_of("0123456789"), rest.size()) < digits) return false;
    const std::string_view field = rest.substr(0, digits);
    std::from_chars(field.data(), field.data() + field.size(), number);
    rest.remove_prefix(digits);
    return true;
  }
};

/// The seconds of a time such as "2024-05-01T12:00:00.25+02:00". The date and zone are optional.
std::optional<double> iso_seconds(std::string_view whole) {
  int64_t days = 0;
  std::array<int64_t, 3> date{};
  TimeText text{whole};
  if (text.take(4, date[0]) && text.take("-") && text.take(2, date[1]) && text.take("-") &&
      text.take(2, date[2]) && text.take("T ")) {
    days = days_of(date[0], date[1], date[2]);
  } else {
    text.rest = whole;
  }
  std::array<int64_t, 3> time{};
  if (!(text.take(2, time[0]) && text.take(":") && text.take(2, time[1]) && text.take(":") &&
        text.take(2, time[2]))) {
    return std::nullopt;
  }
  double fraction = 0;
  if (text.take(".,")) {
    double scale = 1;
    for (int64_t digit = 0; text.take(1, digit);) {
      fraction += static_cast<double>(digit) * (scale /= 10);
    }
  }
  const int64_t sign = text.rest.starts_with('-') ? -1 : 1;
  std::array<int64_t, 2> zone{};
  if (!text.take("Z") && text.take("+-")) {
    if (!text.take(2, zone[0])) return std::nullopt;
    text.take(":");
    text.take(2, zone[1]);
  }
  if (!text.rest.empty()) return std::nullopt;
  const int64_t minutes = (days * 24 + time[0] - sign * zone[0]) * 60 + time[1] - sign * zone[1];
  return static_cast<double>(minutes * 60 + time[2]) + fraction;
}

std::optional<double> number_in(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc{} && end == text.data() + text.size();
  return is_whole ? std::optional(number) : std::nullopt;
}

}  // namespace

TimeColumn::TimeColumn(const BatchStream& stream, const std::string& source)
    : schema_(&stream.schema()), position_(stream.position("timestamp")), source_(source) {}

void TimeColumn::read(const BatchRows& rows, int64_t episode, double* out, Clock& clock) {
  std::fill_n(out, rows.count, kUnknownTime);
  if (std::string_view(schema_->children[position_]->format) == "n") return;
  const ArrowArray* const array = rows.batch.children[position_];
  if (array == nullptr || array->null_count == 0) return read_known(rows, episode, out, clock);
  for (int64_t first = 0, end = 0; first < rows.count; first = ++end) {
    while (end < rows.count && !is_null_at(array, rows.batch.offset + rows.first + end)) ++end;
    if (end > first) read_known(rows.part(first, end - first), episode, out + first, clock);
  }
}

void TimeColumn::read_known(const BatchRows& rows, int64_t episode, double* out, Clock& clock) {
  const ArrowSchema& type = *schema_->children[position_];
  if (holds_text(type)) return read_text(rows, episode, out, clock);
  if (!numbers_) {
    numbers_.emplace(*schema_, position_, "timestamp", source_, /*may_be_time=*/true);
    numbers_->expect_width(1);
    read_unit(type.format, clock);
  }
  numbers_->read(rows, out, 1);
}

void TimeColumn::read_text(const BatchRows& rows, int64_t episode, double* out, Clock& clock) {
  const std::string label = source_ + ": column 'timestamp'";
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::string_view text =
        text_at(*schema_->children[position_], rows.batch.children[position_],
                rows.batch.offset + rows.first + row, label);
    if (const auto seconds = iso_seconds(text)) {
      out[row] = *seconds;
      clock.tick = 1;
    } else if (const auto number = number_in(text)) {
      out[row] = *number;
      clock.counts_whole_ticks = text.find_first_of(".eE") == std::string_view::npos;
    } else if (!text.empty() && labels_.try_emplace(episode, text).first->second != text) {
      // Text that is the same all through an episode only says when that was recorded.
      fail<DataError>(label, ", row ", rows.source_row + row,
                      ": the text is neither a number nor a time in ISO 8601");
    }
  }
}

}  // namespace stepform::host
