#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <random>

#include "host/checks.hpp"
#include "host/loader/order.hpp"
#include "host/loader/weights.hpp"
#include "host/message.hpp"

namespace stepform::host {
namespace {

using Rows = std::span<std::int64_t>;
using ConstRows = std::span<const std::int64_t>;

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

/// Each source has its quota of the epoch, and goes on from where the last epoch left it.
Array mixed_order(ConstRows frames, const std::vector<std::int64_t>& sizes,
                  std::vector<double> weights, const SeedKey& key, std::int64_t epoch) {
  const std::int64_t count = std::ssize(frames);
  if (count > std::numeric_limits<std::int64_t>::max() / (epoch + 1)) {
    fail("epoch ", epoch, " is too late for a mixture of ", count, " frames");
  }
  if (weights.empty()) weights.assign(sizes.begin(), sizes.end());
  const std::vector<std::int64_t> given = quotas(epoch * count, weights);
  std::vector<std::int64_t> counts = quotas((epoch + 1) * count, weights);
  Array order(DType::kInt64, {count});
  const Rows turns = rows_in(order);
  auto next = turns.begin();
  std::vector<Laps> sources;
  for (std::int64_t source = 0; source < std::ssize(sizes); ++source) {
    counts[source] -= given[source];
    next = std::fill_n(next, counts[source], source);
    sources.emplace_back(frames.first(sizes[source]), key, source, given[source]);
    frames = frames.subspan(sizes[source]);
  }
  key.empty() ? spread_evenly(turns, counts) : shuffle(turns, key, {epoch, 0});
  for (std::int64_t& turn : turns) turn = sources[turn].next();
  return order;
}

}  // namespace

std::span<const std::int64_t> rows_in(const char* name, const ConstView& view) {
  check_dense(name, view, DType::kInt64, {view.size()}, {});
  return {static_cast<const std::int64_t*>(view.data), static_cast<std::size_t>(view.size())};
}

Array epoch_order(const Array& frames, const std::vector<std::int64_t>& sizes,
                  const OrderOptions& options, std::int64_t epoch) {
  SeedKey key;
  if (options.shuffle) {
    key = {static_cast<std::uint32_t>(options.seed >> 32),
           static_cast<std::uint32_t>(options.seed)};
  }
  if (options.is_mixture) return mixed_order(rows_in(frames), sizes, options.weights, key, epoch);
  Array order = copy_to(frames.view(), Device::cpu());
  shuffle(rows_in(order), key, {epoch});
  return order;
}

Array rows_of_worker(const Array& order, std::int64_t start, const Batching& batching,
                     bool seats_turn) {
  const ConstRows all = rows_in(order);
  const std::uint64_t world_size = batching.world_size;
  const std::uint64_t rank = batching.rank;
  const std::uint64_t rounds_before = start / world_size;
  const auto row_in = [=](std::uint64_t round) {
    const std::uint64_t turn =
        ((rounds_before + round) * 0x9E3779B9 & 0xFFFFFFFF) * world_size >> 32;
    const std::uint64_t seat = seats_turn ? (rank + turn) % world_size : rank;
    const std::uint64_t at = start + round * world_size + seat;
    return all[at < all.size() ? at : at % all.size()];
  };

  const std::int64_t rounds = rows_per_rank(std::ssize(all) - start, batching);
  const std::int64_t size = batching.batch_size;
  const Array room(DType::kInt64, {rounds});
  std::int64_t* const rows = room.data<std::int64_t>();
  std::int64_t count = 0;
  const std::int64_t batches = groups_of(rounds, size);
  for (std::int64_t batch = batching.worker; batch < batches; batch += batching.workers) {
    const std::int64_t stop = std::min(rounds, (batch + 1) * size);
    for (std::int64_t round = batch * size; round < stop; ++round) rows[count++] = row_in(round);
  }
  return {room.memory(), DType::kInt64, {count}};
}

}  // namespace stepform::host
