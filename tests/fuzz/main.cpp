#include "tests/fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  stepform::set_default_threads(1);
  stepform::fuzz::STEPFORM_FUZZ_TARGET({data, size});
  return 0;
}
