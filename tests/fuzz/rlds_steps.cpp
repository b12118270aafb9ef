#include <bit>
#include <cstdlib>
#include <string>

#include "bindings/python/native/rlds_steps.hpp"
#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {

bool rlds_steps(std::string_view input) {
  std::vector<python::StepFeature> features;
  Choices choose(input.substr(0, 8));
  for (const char* name : {"action", "is_last"}) {
    features.push_back({name,
                        choose.among({DType::kFloat32, DType::kBool, DType::kFloat16,
                                      DType::kFloat64, DType::kUInt64}),
                        choose.among({"none", "bytes", "zlib"}), 1 + choose.below(3),
                        !choose.flag()});
  }
  input.remove_prefix(std::min<std::size_t>(input.size(), 8));

  // Every checksum is right, so that any bytes reach the parser. Each view has memory of its own,
  // whose end the sanitizer guards.
  std::vector<char> held;
  const auto bytes = [&](int64_t first, int64_t count) {
    if (first < 0 || count < 0 || first + count > std::ssize(input)) std::abort();
    held = std::vector<char>(input.begin() + first, input.begin() + first + count);
    return std::string_view(held.data(), held.size());
  };
  const auto crc32c = [](std::string_view checked) {
    std::uint32_t stored = 0;
    std::memcpy(&stored, checked.data() + checked.size(), sizeof(stored));
    return std::rotl(stored - 0xa282ead8, 15);
  };
  const auto inflate = [](std::string_view packed, int64_t most) {
    return std::string(packed.substr(0, most));
  };
  python::StepReader reader({"shard", std::ssize(input), bytes, crc32c, inflate}, features);
  return is_accepted([&] {
    for (auto block = reader.next(64); !block.lengths.empty(); block = reader.next(64)) {
      int64_t steps = 0;
      for (const int64_t length : block.lengths) steps += length;
      for (std::size_t i = 0; i < features.size(); ++i) {
        const int64_t size = steps * features[i].width * size_of(features[i].stored_dtype());
        if (std::ssize(block.values[i]) != (features[i].is_wanted ? size : 0)) std::abort();
      }
    }
  });
}

}  // namespace stepform::fuzz
