// The loader's work for each row of an epoch. On a GPU it is most of the host's time for a batch.

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "stepform/error.hpp"

namespace stepform::python {
namespace {

using Rows = std::span<std::int64_t>;
using ConstRows = std::span<const std::int64_t>;

Rows rows_of(const Operand& numbers) {
  const View& view = numbers.view;
  if (view.dtype != DType::kInt64 || view.rank() != 1 || !view.is_dense() ||
      view.device.is_cuda()) {
    throw ArgumentError("rows must be a dense int64 list on the host");
  }
  return {static_cast<std::int64_t*>(view.mutable_data()), static_cast<std::size_t>(view.size())};
}

/// `std::mt19937`, whose own words are 64 bits wide on Linux, which is slower.
using Twister =
    std::mersenne_twister_engine<std::uint32_t, 32, 624, 397, 31, 0x9908B0DF, 11, 0xFFFFFFFF, 7,
                                 0x9D2C5680, 15, 0xEFC60000, 18, 1812433253>;

/// A seed sequence that gives a twister the words of another.
struct TwisterWords {
  using result_type = std::uint32_t;
  const void* words;

  void generate(result_type* first, result_type* last) const {
    std::memcpy(first, words, (last - first) * sizeof(result_type));
  }
};

/// Makes the swaps of NumPy's `RandomState.shuffle`: from the last row down, each with the first
/// draw that, cut to that row's number of bits, is not past it. Partners are drawn ahead of their
/// swaps, so that a refused draw costs no branch, and the swaps' cache misses overlap.
void shuffle(Rows rows, Twister& random) {
  std::array<std::uint64_t, 128> partners{};
  for (std::uint64_t left = rows.size(); left > 1;) {
    const std::uint64_t last = left - 1;
    const std::uint64_t mask = std::bit_ceil(left) - 1;
    const std::uint64_t count = std::min<std::uint64_t>(partners.size(), last - mask / 2);
    for (std::uint64_t i = 0; i < count;) {
      const std::uint64_t high = mask > Twister::max() ? random() : 0;
      const std::uint64_t partner = (high << 32 | random()) & mask;
      partners[i] = partner;
      i += partner <= last - i ? 1 : 0;
    }
    for (std::uint64_t i = 0; i < count; ++i) std::swap(rows[last - i], rows[partners[i]]);
    left -= count;
  }
}

void shuffle_rows(nb::handle rows, const nb::bytes& words) {
  if (words.size() != Twister::state_size * sizeof(std::uint32_t)) {
    throw ArgumentError("the words must be the whole state of a Mersenne Twister");
  }
  const Operand shuffled = output(rows, "rows");
  TwisterWords seed{words.data()};
  Twister random(seed);
  run_released(shuffled, [&] { shuffle(rows_of(shuffled), random); });
}

/// Replaces each of `turns`, which is a source's number, with the next of that source's rows.
void take_turns(nb::handle turns_object, const std::vector<nb::handle>& source_objects) {
  const Operand turns = output(turns_object, "turns");
  std::vector<Operand> kept;
  std::vector<ConstRows> sources;
  sources.reserve(source_objects.size());
  for (const nb::handle source : source_objects) {
    sources.emplace_back(rows_of(kept.emplace_back(input(source, "a source"))));
  }
  run_released(turns, [&] {
    for (std::int64_t& turn : rows_of(turns)) {
      ConstRows& rest = sources.at(turn);
      if (rest.empty()) throw ArgumentError("a source has more turns than rows");
      turn = rest.front();
      rest = rest.subspan(1);
    }
  });
}

/// The last source that begins at or before `row`. Rows come at random, so it does not branch.
std::size_t source_of(std::int64_t row, ConstRows first_rows) {
  std::size_t found = 0;
  for (std::size_t left = first_rows.size(); left > 1; left -= left / 2) {
    found += left / 2 * static_cast<std::size_t>(first_rows[found + left / 2] <= row);
  }
  return found;
}

/// Each row's source and frame, and then what `mix_chunks` takes for each block of the rows: its
/// frames sorted by source, the place in the block that each came from, and each source's count.
nb::tuple group_by_source(nb::handle rows_object, const std::vector<std::int64_t>& first_rows,
                          std::size_t block_rows) {
  if (first_rows.empty() || block_rows == 0) throw ArgumentError("there is no source or no block");
  const Operand given = input(rows_object, "rows");
  const ConstRows rows = rows_of(given);
  const auto new_list = [&] { return empty_like(given, DType::kInt64, given.view.shape); };
  const std::array lists{new_list(), new_list(), new_list(), new_list()};
  const Rows sources = rows_of(lists[0]);
  const Rows frames = rows_of(lists[1]);
  const Rows grouped = rows_of(lists[2]);
  const Rows places = rows_of(lists[3]);
  std::vector<std::vector<std::size_t>> counts;
  run_released(given, [&] {
    std::vector<std::size_t> next(first_rows.size());
    for (std::size_t first = 0; first < rows.size(); first += block_rows) {
      const std::size_t stop = std::min(first + block_rows, rows.size());
      std::vector<std::size_t>& count = counts.emplace_back(first_rows.size());
      for (std::size_t i = first; i < stop; ++i) {
        const std::size_t source = source_of(rows[i], first_rows);
        sources[i] = static_cast<std::int64_t>(source);
        frames[i] = rows[i] - first_rows[source];
        ++count[source];
      }
      std::exclusive_scan(count.begin(), count.end(), next.begin(), first);
      for (std::size_t i = first; i < stop; ++i) {
        const std::size_t sorted = next[sources[i]]++;
        grouped[sorted] = frames[i];
        places[sorted] = static_cast<std::int64_t>(i - first);
      }
    }
  });
  return nb::make_tuple(lists[0].object, lists[1].object, lists[2].object, lists[3].object, counts);
}

}  // namespace

void bind_loader_rows(nb::module_& module) {
  module.def("shuffle_rows", &shuffle_rows);
  module.def("take_turns", &take_turns);
  module.def("group_by_source", &group_by_source);
}

}  // namespace stepform::python
