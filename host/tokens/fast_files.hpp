#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/tokens/bpe.hpp"
#include "stepform/value.hpp"

namespace stepform::host {

inline constexpr std::int64_t kMostTokens = 1 << 20;

/// What `tokenizer.json` and `processor_config.json` say.
struct FastFiles {
  double scale = 0;
  std::int64_t min_token = 0;
  std::optional<std::int64_t> horizon;
  std::optional<std::int64_t> width;
  std::vector<std::string> spellings;  ///< Of the tokens, by id.
  std::vector<BpeMerge> merges;

  /// Throws `ArgumentError`, naming the field.
  static FastFiles from_value(const Value& files);
  Value to_value() const;

  bool operator==(const FastFiles&) const = default;
};

void check_scale(double scale);

}  // namespace stepform::host
