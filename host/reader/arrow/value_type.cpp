#include <cmath>

#include "host/message.hpp"
#include "host/reader/arrow/value_type.hpp"

namespace stepform::host {

std::optional<ValueType> ValueType::of(std::string_view format) {
  if (format.starts_with("d:")) {  // "d:precision,scale", and ",bits" unless there are 128.
    std::istringstream fields{std::string(format.substr(2))};
    int precision = 0;
    int scale = 0;
    int bits = 128;
    char comma = 0;
    if (!(fields >> precision >> comma >> scale)) return std::nullopt;
    if (fields >> comma) fields >> bits;
    if (bits != 32 && bits != 64 && bits != 128 && bits != 256) return std::nullopt;
    return ValueType{DType::kFloat64, bits / 8, std::pow(10.0L, scale)};
  }
  constexpr std::string_view kCodes = "bCcSsIiLle_fg";  // In DType's order; Arrow has no bfloat16.
  const std::size_t code = format.size() == 1 && format != "_" ? kCodes.find(format) : kCodes.npos;
  return code == kCodes.npos ? std::nullopt : std::optional(ValueType{static_cast<DType>(code)});
}

std::string ValueType::describe(std::string_view format) {
  if (format == "u" || format == "U" || format == "vu") return "text";
  if (format == "z" || format == "Z" || format == "vz" || format.starts_with("w:")) return "bytes";
  if (format == "+s") return "structs";
  if (format == "+m") return "maps";
  if (format == "+vl" || format == "+vL") return "list views (cast them to lists)";
  if (format == "+r") return "runs (decode them)";
  if (format.starts_with('t')) return "dates or times";
  return message("values of Arrow format '", format, "'");
}

double ValueType::decimal_at(const void* buffer, std::int64_t index) const {
  const std::int64_t words = decimal_bytes / 4;
  long double value = element_at<std::int32_t>(buffer, (index + 1) * words - 1);
  for (std::int64_t word = words - 2; word >= 0; --word) {
    value = value * 0x1p32L + element_at<std::uint32_t>(buffer, index * words + word);
  }
  return static_cast<double>(value / divisor);
}

}  // namespace stepform::host
