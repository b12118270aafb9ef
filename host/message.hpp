#pragma once

#include <locale>
#include <sstream>
#include <string>
#include <type_traits>

#include "stepform/error.hpp"
#include "stepform/view.hpp"

namespace stepform::host {

/// Joins values into text. Shapes, dtypes and devices print as their names.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const auto print = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, Dims> || std::is_same_v<Part, DType> ||
                  std::is_same_v<Part, Device>) {
      text << to_string(part);
    } else {
      text << part;
    }
  };
  (print(parts), ...);
  return text.str();
}

/// Kept out of line, so that a check that passes costs one branch.
template <class Error = ArgumentError, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(message(parts...));
}

}  // namespace stepform::host
