#include <array>
#include <charconv>

#include "host/message.hpp"
#include "stepform/norm_stats.hpp"

namespace stepform {

std::string quantile_field(double quantile) {
  if (!(quantile >= 0 && quantile <= 1)) {
    host::fail("a quantile must be from 0 to 1, not ", quantile);
  }
  // Twelve decimals of a percentage hide the error in 100 * 0.07, and tell any sane two apart.
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), 100 * quantile + 0.0,
                            std::chars_format::fixed, 12)
                  .ptr;
  std::string percent(digits.begin(), end);
  const std::size_t point = percent.find('.');
  percent[point] = '_';
  percent.erase(percent.find_last_not_of('0') + 1);
  if (percent.back() == '_') percent.pop_back();
  return (point == 1 ? "q0" : "q") + percent;
}

}  // namespace stepform
