#include <string>

#include "tests/fuzz/targets.hpp"

namespace stepform::fuzz {

/// The input chooses a run and a moment in it, and then damages the state that was saved there.
bool saved_engine(std::string_view input) {
  Choices choose(input);
  std::vector<float> actions(40);
  for (float& value : actions) value = static_cast<float>(choose.below(200)) - 50;
  const std::vector<int64_t> offsets{0, 9, 40};
  const EpisodesView episodes{{actions.data(), {40, 1}}, std::nullopt, {offsets.data(), {3}}};
  const std::size_t sources = 1 + choose.below(2);
  const StatsOptions options{.window = {1 + choose.below(2)},
                             .quantiles = {0.3},
                             .workspace = choose.among<int64_t>({0, 2000}),
                             .mixture = std::vector<SourceWeight>(sources > 1 ? sources : 0)};
  const auto add = [&](StatsEngine& to) {
    for (std::size_t source = 0; source < sources; ++source) to.add_to(source, episodes);
  };
  StatsEngine engine(1, 0, options);
  if (choose.flag()) engine.guess_from(std::vector(sources, SourceSample{episodes}));
  for (int64_t steps = choose.below(5), step = 0; step < steps && !engine.done(); ++step) {
    step % 2 == 0 ? add(engine) : engine.end_pass();
  }
  std::string state = engine.save();
  for (int64_t edits = choose.below(6); edits > 0; --edits) {
    const int64_t place = 256 * choose.below(256);
    state[(place + choose.below(256)) % state.size()] = static_cast<char>(choose.below(256));
  }
  return is_accepted([&] {
    StatsEngine loaded(1, 0, options);
    loaded.load(state);
    if (choose.flag()) loaded.end_pass();
    for (int pass = 0; pass < 12 && !loaded.done(); ++pass) {
      add(loaded);
      loaded.end_pass();
    }
    loaded.result();
  });
}

}  // namespace stepform::fuzz
