#pragma once

#include <string_view>

namespace stepform::python {

/// Throws `DataError` for a pickle that would exhaust the stack, the memory or the day, although it
/// holds only plain values. Python's unpickler has no limits of its own, and reports other faults.
void check_pickle(std::string_view pickle);

}  // namespace stepform::python
