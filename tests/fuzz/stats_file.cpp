#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "stepform/io.hpp"
#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {

/// The input is a statistics file. What loads is also used.
bool stats_file(std::string_view input) {
  static const int file = memfd_create("stats", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, input.data(), input.size(), 0) < 0) std::abort();
  return is_accepted([&] {
    for (const auto& [key, fields] : io::load_stats("/proc/self/fd/" + std::to_string(file))) {
      for (const Mode mode : {Mode::kMeanStd, Mode::kQuantile}) {
        for (const bool per_timestamp : {false, true}) {
          is_accepted([&, &stats = fields] {
            std::vector<float> x(4);
            const View view(x.data(), {2, 2});
            const Normalizer normalizer(stats, {mode, per_timestamp});
            normalizer.unnormalize(view, view);
            normalizer.normalize(view, view);
          });
        }
      }
    }
  });
}

}  // namespace stepform::fuzz
