// The loader's work for each row of an epoch. On a GPU it is most of the host's time for a batch.
//
// Rows count the sources laid end to end. An order follows from the seed and the epoch's number
// alone, and stored loader states rely on every number that is drawn here.

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/numpy_arrays.hpp"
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

using SeedKey = std::vector<std::uint32_t>;

/// A seed sequence that gives a twister the words of NumPy's `RandomState(key)`. Only that legacy
/// generator promises the same stream in every NumPy.
struct LegacySeed {
  using result_type = std::uint32_t;
  const SeedKey& key;

  void generate(result_type* words, const result_type* last) const {
    const auto size = static_cast<result_type>(last - words);
    const auto stirred = [&](result_type at) { return words[at - 1] ^ (words[at - 1] >> 30); };
    words[0] = 19650218;
    for (result_type at = 1; at < size; ++at) words[at] = stirred(at) * 1812433253 + at;
    result_type at = 1;
    const auto mix = [&](result_type factor, result_type added) {
      words[at] = (words[at] ^ (stirred(at) * factor)) + added;
      if (++at < size) return;
      words[0] = words[size - 1];
      at = 1;
    };
    for (result_type i = 0; i < size; ++i) {
      const auto part = static_cast<result_type>(i % key.size());
      mix(1664525, key[part] + part);
    }
    for (result_type i = 1; i < size; ++i) mix(1566083941, -at);
    words[0] = 0x80000000;
  }
};

/// Makes the swaps of NumPy's `RandomState.shuffle`: from the last row down, each with the first
/// draw that, cut to that row's number of bits, is not past it. Partners are drawn ahead of their
/// swaps, so that a refused draw costs no branch, and the swaps' cache misses overlap. Without
/// a key, the rows stay in order.
void shuffle(Rows rows, SeedKey key, std::initializer_list<std::int64_t> occasion) {
  if (key.empty()) return;
  for (const std::int64_t part : occasion) key.push_back(static_cast<std::uint32_t>(part));
  LegacySeed seed{key};
  Twister random(seed);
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

void shuffle_rows(nb::handle rows, const SeedKey& key) {
  const Operand shuffled = output(rows, "rows");
  run_released(shuffled, [&] { shuffle(rows_of(shuffled), key, {}); });
}

/// A source's rows, which it gives over and over, each lap in a new order.
class Laps {
 public:
  Laps(ConstRows rows, const SeedKey& key, std::int64_t source, std::int64_t given)
      : rows_(rows), key_(&key), source_(source), given_(given) {}

  std::int64_t next() {
    if (at_ == lap_.size()) {
      lap_.assign(rows_.begin(), rows_.end());
      shuffle(lap_, *key_, {given_ / std::ssize(rows_), source_ + 1});
      at_ = given_ % std::ssize(rows_);
    }
    ++given_;
    return lap_[at_++];
  }

 private:
  ConstRows rows_;
  const SeedKey* key_;
  std::int64_t source_;
  std::int64_t given_;
  std::vector<std::int64_t> lap_;
  std::size_t at_ = 0;
};

/// Puts the turns of each source, which has `counts` of them, at even distances.
void spread_evenly(Rows turns, ConstRows counts) {
  std::vector<std::pair<double, std::int64_t>> moments;
  for (std::int64_t source = 0; source < std::ssize(counts); ++source) {
    for (std::int64_t i = 0; i < counts[source]; ++i) {
      moments.emplace_back((static_cast<double>(i) + 0.5) / static_cast<double>(counts[source]),
                           source);
    }
  }
  std::ranges::sort(moments);
  std::ranges::transform(moments, turns.begin(), [](const auto& moment) { return moment.second; });
}

/// An epoch of a mixture. Each source has `sizes` of the `frames`, and has given `begins` rows
/// before the epoch and `ends` after it.
nb::object mixed_order(nb::handle frames_object, const std::vector<std::int64_t>& sizes,
                       const std::vector<std::int64_t>& begins,
                       const std::vector<std::int64_t>& ends, const SeedKey& key,
                       std::int64_t epoch) {
  const Operand frames = input(frames_object, "frames");
  ConstRows rest = rows_of(frames);
  std::vector<Laps> sources;
  std::vector<std::int64_t> counts;
  for (std::int64_t source = 0; source < std::ssize(sizes); ++source) {
    const std::int64_t size = sizes[source];
    const std::int64_t count = counts.emplace_back(ends.at(source) - begins.at(source));
    if (begins[source] < 0 || count < 0 || size < (count > 0 ? 1 : 0) || size > std::ssize(rest)) {
      throw ArgumentError("a source does not have the rows for its turns");
    }
    sources.emplace_back(rest.first(size), key, source, begins[source]);
    rest = rest.subspan(size);
  }
  Operand order = numpy::empty(DType::kInt64, {std::reduce(counts.begin(), counts.end())});
  run_released(order, [&] {
    const Rows turns = rows_of(order);
    auto next = turns.begin();
    for (std::int64_t source = 0; source < std::ssize(counts); ++source) {
      next = std::fill_n(next, counts[source], source);
    }
    key.empty() ? spread_evenly(turns, counts) : shuffle(turns, key, {epoch, 0});
    for (std::int64_t& turn : turns) turn = sources[turn].next();
  });
  return std::move(order.object);
}

/// One row from each of `rounds` rounds of `world_size`, from `start` on. Past the order's end, its
/// first rows come again.
///
/// Where sources take turns, a rank with a fixed seat could meet one of them every time. So there
/// the seats turn by the golden ratio from round to round, which falls in step with no pattern.
nb::object rows_of_rank(nb::handle order_object, std::uint64_t start, std::int64_t rounds,
                        std::uint64_t rank, std::uint64_t world_size, bool seats_turn) {
  const Operand given = input(order_object, "order");
  const ConstRows order = rows_of(given);
  if (order.empty() || rank >= world_size) throw ArgumentError("there is no row or no such rank");
  Operand share = numpy::empty(DType::kInt64, {rounds});
  run_released(share, [&] {
    std::uint64_t round = start / world_size;
    for (std::int64_t& row : rows_of(share)) {
      const std::uint64_t turn = (round++ * 0x9E3779B9 & 0xFFFFFFFF) * world_size >> 32;
      const std::uint64_t at = start + (seats_turn ? (rank + turn) % world_size : rank);
      row = order[at < order.size() ? at : at % order.size()];
      start += world_size;
    }
  });
  return std::move(share.object);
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
  module.def("mixed_order", &mixed_order);
  module.def("rows_of_rank", &rows_of_rank);
  module.def("group_by_source", &group_by_source);
}

}  // namespace stepform::python
