#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "host/checks.hpp"
#include "host/loader/order.hpp"
#include "host/loader/weights.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/loader.hpp"

namespace stepform {
namespace {

using host::fail;
using std::int64_t;

constexpr int64_t kStateVersion = 2;
constexpr int64_t kLastEpoch = std::numeric_limits<std::uint32_t>::max();
/// A state has these only for a mixture, and for episodes with starts. Version 1 had neither.
constexpr std::array<std::string_view, 3> kOptionalFields{"sources", "weights", "starts"};

void check_at_least(const char* name, int64_t value, int64_t least) {
  if (value < least) fail(name, " must be at least ", least, ", not ", value);
}

void check_mixture(const OrderOptions& options, const std::vector<int64_t>& sizes) {
  if (!options.is_mixture && (sizes.size() != 1 || !options.weights.empty())) {
    fail("weights, and other than one source, need is_mixture");
  }
  if (options.weights.empty()) return;
  std::vector<std::string> names(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) names[i] = host::message("source ", i);
  host::check_weights(options.weights, names);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (options.weights[i] == 0 || sizes[i] > 0) continue;
    fail(names[i], " has a weight, but no frame that starts a chunk");
  }
}

/// A source's frames, and a flag for each, or none if all begin a chunk.
struct Starts {
  std::span<const int64_t> offsets;
  std::span<const std::uint8_t> flags;

  explicit Starts(const LoaderSource& source) : offsets(host::rows_in("offsets", source.offsets)) {
    if (offsets.empty() || offsets[0] != 0 || !std::ranges::is_sorted(offsets)) {
      fail("offsets must rise from 0");
    }
    if (!source.starts) return;
    host::check_dense("starts", *source.starts, DType::kBool, {frames()}, {});
    flags = {static_cast<const std::uint8_t*>(source.starts->data),
             static_cast<std::size_t>(frames())};
    if (std::ranges::find(flags, 0) == flags.end()) flags = {};
  }

  int64_t frames() const { return offsets.back(); }

  /// Writes the rows of the starts, counted from `first_row`, and returns their number.
  int64_t list(int64_t first_row, int64_t drop_last_frames, int64_t* rows) const {
    int64_t count = 0;
    for (std::size_t episode = 1; episode < offsets.size(); ++episode) {
      const int64_t stop = offsets[episode] - drop_last_frames;
      for (int64_t frame = offsets[episode - 1]; frame < stop; ++frame) {
        rows[count] = first_row + frame;
        count += flags.empty() || flags[frame] != 0 ? 1 : 0;
      }
    }
    return count;
  }
};

/// zlib's CRC-32 of the rows as little-endian bytes, in hex. The core links no library that has it.
std::string crc_of(std::span<const int64_t> rows) {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};  // By the bytes that follow in a row.
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1U) * 0xEDB88320;
      table[byte] = crc;
    }
  }
  std::uint32_t crc = ~0U;
  for (const int64_t row : rows) {
    const std::uint64_t bytes = static_cast<std::uint64_t>(row) ^ crc;
    crc = 0;
    for (int at = 0; at < 8; ++at) crc ^= tables[7 - at][bytes >> 8 * at & 0xFF];
  }
  std::string hex;
  for (int shift = 28; shift >= 0; shift -= 4) hex += "0123456789abcdef"[~crc >> shift & 0xF];
  return hex;
}

const Value& entry_of(const Value& state, std::string_view name) {
  const Value* entry = state.find(name);
  if (entry == nullptr) {
    fail<DataError>("the loader's state has no '", name, "': give all that state_dict gave");
  }
  return *entry;
}

int64_t count_in(const Value& state, const char* name, int64_t most) {
  const Value& entry = entry_of(state, name);
  const auto* count = entry.as<int64_t>();
  if (count == nullptr || *count < 0 || *count > most) {
    fail<DataError>("the loader's state has '", name, "' ", to_string(entry),
                    ", which is not from 0 to ", most);
  }
  return *count;
}

/// A checkpoint's library may give a number back as another type.
bool are_same(const Value& a, const Value& b) {
  if (a.as<Value::List>() != nullptr && b.as<Value::List>() != nullptr) {
    return std::ranges::equal(*a.as<Value::List>(), *b.as<Value::List>(), are_same);
  }
  const std::optional<double> number = host::number_in(a);
  if (number && a.held.index() != b.held.index()) return number == host::number_in(b);
  return to_string(a) == to_string(b);
}

void check_same(std::string_view name, const Value* saved, const Value* now) {
  const Value none;
  if (saved == nullptr) saved = &none;
  if (now == nullptr) now = &none;
  if (are_same(*saved, *now)) return;
  fail<DataError>("the state was saved with ", name, "=", to_string(*saved), ", and now it is ",
                  to_string(*now));
}

}  // namespace

LoaderPlan::LoaderPlan(const std::vector<LoaderSource>& sources, OrderOptions options)
    : options_(std::move(options)) {
  check_at_least("seed", options_.seed, 0);
  check_at_least("drop_last_frames", options_.drop_last_frames, 0);
  const std::vector<Starts> each(sources.begin(), sources.end());
  int64_t all_rows = 0;
  for (const Starts& starts : each) all_rows += starts.frames();
  const Array room(DType::kInt64, {all_rows});
  int64_t first_row = 0;
  int64_t count = 0;
  for (const Starts& starts : each) {
    count += sizes_.emplace_back(
        starts.list(first_row, options_.drop_last_frames, room.data<int64_t>() + count));
    first_row += starts.frames();
  }
  check_mixture(options_, sizes_);
  frames_ = {room.memory(), DType::kInt64, {count}};
  if (std::ranges::any_of(each, [](const Starts& starts) { return !starts.flags.empty(); })) {
    checksum_ = crc_of(host::rows_in(frames_));
  }
}

LoaderPlan::LoaderPlan(const ConstView& frames, const Value& state, bool resumes)
    : frames_(copy_to(frames, Device::cpu())) {
  const int64_t count = std::ssize(host::rows_in("frames", frames));
  host::read_field(state, "shuffle", options_.shuffle);
  host::read_field(state, "seed", options_.seed);
  host::read_field(state, "drop_last_frames", options_.drop_last_frames);
  if (const Value* weights = state.find("weights"); weights != nullptr && !weights->is_null()) {
    const std::optional<Array> numbers = host::array_in(*weights);
    if (!numbers) host::wrong_type("weights", "be numbers", *weights);
    options_.weights.assign(numbers->data<double>(),
                            numbers->data<double>() + numbers->view().size());
  }
  host::read_field(state, "starts", checksum_);
  host::read_field(state, "sources", sizes_);
  options_.is_mixture = !sizes_.empty();
  if (sizes_.empty()) sizes_ = {count};
  if (std::ranges::min(sizes_) < 0 || std::ranges::max(sizes_) > count ||
      std::reduce(sizes_.begin(), sizes_.end()) != count) {
    fail<DataError>("the sources of the loader's state do not add up to its frames");
  }
  check_mixture(options_, sizes_);
  load_state(state);
  resumes_ = resumes;
}

int64_t LoaderPlan::batches(const Batching& batching) const {
  check_at_least("batch_size", batching.batch_size, 1);
  if (batching.rank < 0 || batching.rank >= batching.world_size) {
    fail("rank ", batching.rank, " is not in a world of size ", batching.world_size);
  }
  if (batching.worker < 0 || batching.worker >= batching.workers) {
    fail("worker ", batching.worker, " is not one of ", batching.workers);
  }
  return host::groups_of(host::rows_per_rank(frames_.shape()[0], batching), batching.batch_size);
}

void LoaderPlan::check(const Batching& batching) const {
  if (batches(batching) > 0) return;
  fail(frames_.shape()[0], " frames are left to load, which is not one batch");
}

void LoaderPlan::set_epoch(int64_t epoch) {
  if (epoch < 0 || epoch > kLastEpoch) {
    fail("epoch must be at least 0, and under 2**32, not ", epoch);
  }
  if (epoch == epoch_) return;
  // A trainer that saved with an epoch's last batch in hand resumes in that epoch, at its end.
  resumes_ = resumes_ && just_ended_ && epoch == epoch_ - 1;
  position_ = resumes_ ? frames_.shape()[0] : 0;
  epoch_ = epoch;
  just_ended_ = false;
}

Iteration LoaderPlan::begin(const Batching& batching) {
  check(batching);
  if (!resumes_) position_ = 0;
  resumes_ = just_ended_ = false;
  const Array rows =
      host::rows_of_worker(host::epoch_order(frames_, sizes_, options_, epoch_), position_,
                           batching, options_.is_mixture && !options_.shuffle);
  Iteration iteration{rows, batching, host::groups_of(rows.shape()[0], batching.batch_size),
                      position_};
  if (iteration.batches_left == 0) end_epoch();
  return iteration;
}

bool LoaderPlan::advance(Iteration& iteration) {
  if (iteration.batches_left <= 0) fail("the iteration has no batch left");
  if (--iteration.batches_left == 0) {
    end_epoch();
    just_ended_ = true;
    return true;
  }
  const Batching& batching = iteration.batching;
  iteration.position += batching.batch_size * batching.world_size * batching.workers;
  position_ = iteration.position;
  return false;
}

void LoaderPlan::end_epoch() {
  ++epoch_;
  position_ = 0;
}

Value::Fields LoaderPlan::order_fields() const {
  Value::Fields fields;
  if (options_.is_mixture) {
    fields.emplace_back("sources", host::write(sizes_));
    fields.emplace_back("weights", host::write_unless_empty(options_.weights));
  }
  fields.emplace_back("frames", Value{frames_.shape()[0]});
  fields.emplace_back("shuffle", Value{options_.shuffle});
  fields.emplace_back("seed", Value{options_.seed});
  fields.emplace_back("drop_last_frames", Value{options_.drop_last_frames});
  if (checksum_) fields.emplace_back("starts", Value{*checksum_});
  return fields;
}

Value LoaderPlan::state() const {
  Value::Fields fields{
      {"version", {kStateVersion}}, {"epoch", {epoch_}}, {"position", {position_}}};
  if (just_ended_) fields.emplace_back("just_ended", Value{true});
  for (Value::Field& field : order_fields()) fields.push_back(std::move(field));
  return {std::move(fields)};
}

void LoaderPlan::load_state(const Value& state) {
  const int64_t version = count_in(state, "version", kLastEpoch);
  if (version < 1 || version > kStateVersion) {
    fail<DataError>("this stepform cannot read a loader state of version ", version);
  }
  const Value own{order_fields()};
  for (const auto& [name, now] : *own.as<Value::Fields>()) {
    const bool is_optional = std::ranges::count(kOptionalFields, name) > 0;
    check_same(name, is_optional ? state.find(name) : &entry_of(state, name), &now);
  }
  for (const std::string_view name : kOptionalFields) {
    check_same(name, state.find(name), own.find(name));
  }
  const int64_t epoch = count_in(state, "epoch", kLastEpoch);
  const int64_t position = count_in(state, "position", frames_.shape()[0]);
  bool just_ended = false;
  host::read_field(state, "just_ended", just_ended);
  epoch_ = epoch;
  position_ = position;
  just_ended_ = just_ended;
  resumes_ = true;
}

}  // namespace stepform
