#pragma once

// Each target turns bytes into calls. A refusal is a right answer, and a crash is not.

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "stepform/stepform.hpp"

namespace stepform::fuzz {

using std::int64_t;

/// Each returns whether the input got past every check.
bool arrow_reader(std::string_view input);
bool fast_files(std::string_view input);
bool fast_ids(std::string_view input);
bool pickle_limits(std::string_view input);
bool rlds_steps(std::string_view input);
bool saved_engine(std::string_view input);
bool shapes(std::string_view input);
bool stats_file(std::string_view input);

/// Decisions taken from the input, which are all 0 once it runs out.
class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  int64_t below(int count) {
    if (rest_.empty()) return 0;
    const auto byte = static_cast<std::uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return byte % count;
  }

  bool flag() { return below(2) == 1; }
  bool rarely() { return below(64) == 63; }

  template <class T>
  T among(std::initializer_list<T> options) {
    return options.begin()[below(static_cast<int>(options.size()))];
  }

  /// Mostly `usual`, and now and then a neighbour or an extreme.
  int64_t near(int64_t usual) {
    if (!rarely() || usual == INT64_MAX || usual == INT64_MIN) return usual;
    return among<int64_t>({usual + 1, usual - 1, 0, -1, 65537, INT32_MAX, int64_t{1} << 32,
                           int64_t{1} << 55, INT64_MAX, INT64_MIN});
  }

  /// Memory that ends where its allocation does, `shift` bytes past an aligned address.
  char* memory(int64_t bytes, int64_t shift = 0) {
    return blocks_.emplace_back(new char[bytes + shift]()).get() + shift;
  }

 private:
  std::string_view rest_;
  std::vector<std::unique_ptr<char[]>> blocks_;
};

/// Whether `call` returns. It may throw only the library's own errors.
template <class Call>
bool is_accepted(const Call& call) {
  try {
    call();
    return true;
  } catch (const ArgumentError&) {
    return false;
  } catch (const DataError&) {
    return false;
  } catch (const FrameError&) {
    return false;
  }
}

}  // namespace stepform::fuzz
