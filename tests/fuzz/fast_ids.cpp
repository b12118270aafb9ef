#include <cmath>
#include <cstdlib>

#include "tests/fuzz/fast_vocabulary.hpp"

namespace stepform::fuzz {

/// The input chooses a tokenizer, a chunk, and edits of its ids. Unedited ids give the chunk back,
/// and any others give either finite values or NaN and no `valid`.
bool fast_ids(std::string_view input) {
  Choices choose(input);
  const Value files = fast_tokenizer_files(choose);
  bool is_valid = false;
  is_accepted([&] {
    const FastTokenizer fast = FastTokenizer::from_value(files);
    // With one step, a value is its own coefficient.
    std::vector<float> x(1 + choose.below(40));
    for (float& value : x) {
      value = static_cast<float>(
          choose.among<int>({'a', 'b', 's', '0', '\'', ' ', '\n', 354, 355}) - 354);
    }
    const Array encoded = fast.encode({x.data(), {1, std::ssize(x)}}).ids;
    std::vector<int64_t> ids(encoded.data<std::int32_t>(),
                             encoded.data<std::int32_t>() + encoded.shape()[0]);
    const int64_t edits = choose.below(3);
    for (int64_t edit = 0; edit < edits; ++edit) {
      const auto place = ids.begin() + choose.below(static_cast<int>(ids.size()));
      const int64_t id = choose.near(choose.below(static_cast<int>(fast.vocab_size())));
      *(choose.flag() ? place : ids.insert(place, id)) = id;
    }
    const int64_t count = edits == 0 ? std::ssize(ids) : choose.near(std::ssize(ids));
    const int64_t steps = edits > 0 && x.size() % 2 == 0 && choose.flag() ? 2 : 1;
    std::vector<float> y(x.size());
    fast.decode({ids.data(), {std::ssize(ids)}},
                choose.flag() ? std::optional(ConstView(&count, {})) : std::nullopt,
                {y.data(), {steps, std::ssize(y) / steps}}, View(&is_valid, {}));
    if (edits == 0 && y != x) std::abort();
    for (const float value : y) {
      if (is_valid ? !std::isfinite(value) : !std::isnan(value)) std::abort();
    }
  });
  return is_valid;
}

}  // namespace stepform::fuzz
