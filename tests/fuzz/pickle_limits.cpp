#include "bindings/python/native/pickle_limits.hpp"
#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {

bool pickle_limits(std::string_view input) {
  return is_accepted([&] { python::check_pickle(input); });
}

}  // namespace stepform::fuzz
