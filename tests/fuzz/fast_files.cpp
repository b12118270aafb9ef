#include <cmath>
#include <cstdlib>

#include "tests/fuzz/fast_vocabulary.hpp"

namespace stepform::fuzz {
namespace {

Value any_value(Choices& choose) {
  switch (choose.below(7)) {
    case 0: return {};
    case 1: return {choose.flag()};
    case 2:
      return {choose.among<int64_t>({0, 1, 12, -1, 1 << 20, INT32_MAX, INT64_MIN, INT64_MAX})};
    case 3: return {choose.among<double>({0.5, -1, 1e-9, 1e9, 1e300, NAN})};
    case 4: return {std::string(choose.among({"", "a", "a b", " ", "\xC5", "Split", "Å¢"}))};
    case 5: return {Value::List(choose.below(3))};
    default: return {Value::Fields(choose.below(3))};
  }
}

/// Replaces, renames, repeats or removes one value somewhere under `value`.
void damage(Choices& choose, Value& value) {
  const auto edit = [&](auto& items, const auto& value_of) {
    const auto item = items.begin() + choose.below(static_cast<int>(items.size()));
    switch (choose.below(12)) {
      case 0: return static_cast<void>(items.erase(item));
      case 1: return items.push_back(std::decay_t<decltype(*item)>(*item));
      default: return damage(choose, value_of(*item));
    }
  };
  auto* list = std::get_if<Value::List>(&value.held);
  auto* fields = std::get_if<Value::Fields>(&value.held);
  if (list != nullptr && !list->empty() && !choose.rarely()) {
    edit(*list, [](Value& item) -> Value& { return item; });
  } else if (fields != nullptr && !fields->empty() && !choose.rarely()) {
    edit(*fields, [&](Value::Field& field) -> Value& {
      if (choose.rarely())
        field.name = std::string(choose.below(3), static_cast<char>(choose.below(256)));
      return field.value;
    });
  } else {
    value = any_value(choose);
  }
}

}  // namespace

/// The input chooses a tokenizer's files and damages them. What loads is also saved and used.
bool fast_files(std::string_view input) {
  Choices choose(input);
  Value files = fast_tokenizer_files(choose);
  for (int64_t edits = choose.below(4); edits > 0; --edits) damage(choose, files);
  return is_accepted([&] {
    const FastTokenizer fast = FastTokenizer::from_value(files);
    if (!(FastTokenizer::from_value(fast.to_value()) == fast)) std::abort();
    is_accepted([&] {
      std::vector<float> x(6);
      for (float& value : x) value = choose.among<float>({0, 1, -257, -400, 60000, 1e30F});
      const View chunk(x.data(), {2, 3});
      fast.decode(fast.encode(chunk, {"token_range"}).ids.view(), std::nullopt, chunk);
    });
  });
}

}  // namespace stepform::fuzz
