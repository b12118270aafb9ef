#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "bindings/python/native/rlds_steps.hpp"
#include "host/message.hpp"
#include "stepform/reader.hpp"

namespace stepform::python {
namespace {

using std::int64_t;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kStepsPrefix = "steps/";
constexpr std::string_view kLastStepFlag = "is_last";

template <class T>
T load_unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

/// A protobuf message, one field at a time.
class ProtoFields {
 public:
  enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  explicit ProtoFields(std::string_view message) : rest_(message) {}

  /// Moves to the next field, if there is one.
  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t tag = take_varint(rest_);
    number = tag >> 3;
    wire = tag & 7;
    std::uint64_t size = wire == kFixed64 ? 8 : 4;
    if (wire == kDelimited) {
      size = take_varint(rest_);
    } else if (wire == kVarint) {
      std::string_view after = rest_;
      take_varint(after);
      size = rest_.size() - after.size();
    } else if (wire != kFixed64 && wire != kFixed32) {
      fail_to_parse();
    }
    if (size > rest_.size()) fail_to_parse();
    payload = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  /// Moves to the next message or string that has this number.
  bool find(std::uint64_t wanted) {
    while (next()) {
      if (number == wanted && wire == kDelimited) return true;
    }
    return false;
  }

  static std::uint64_t take_varint(std::string_view& bytes) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
      const auto byte = static_cast<std::uint8_t>(bytes.front());
      bytes.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    fail_to_parse();
  }

  [[noreturn]] static void fail_to_parse() { host::fail<DataError>("this is not a tf.Example"); }

  std::uint64_t number = 0;
  std::uint64_t wire = 0;
  std::string_view payload;

 private:
  std::string_view rest_;
};

int64_t bytes_per_step(const StepFeature& feature) {
  return feature.width * size_of(feature.stored_dtype());
}

bool is_action_feature(const StepFeature& feature) {
  const std::string_view top = std::string_view(feature.name).substr(0, feature.name.find('/'));
  return std::ranges::count(kActionColumns, top) > 0;
}

/// Appends the values of a `tf.Feature`. Numbers may be packed into one field, or have one each.
void append_feature(std::string_view message, const StepFeature& feature, const ShardAccess& shard,
                    std::string& rows) {
  enum List : std::uint8_t { kStrings = 1, kFloats = 2, kIntegers = 3 };
  const bool is_compressed = feature.encoding == "zlib";
  const List numbers = is_floating(feature.dtype) ? kFloats : kIntegers;
  const List list = feature.encoding == "none" ? numbers : kStrings;
  const int64_t step_bytes = bytes_per_step(feature);
  for (ProtoFields lists(message); lists.find(list);) {
    for (ProtoFields values(lists.payload); values.next();) {
      if (values.number != 1) continue;
      std::string_view bytes = values.payload;
      if (list == kIntegers) {
        while (!bytes.empty()) {
          const std::uint64_t value = ProtoFields::take_varint(bytes);
          rows.append(reinterpret_cast<const char*>(&value), sizeof(value));
        }
        continue;
      }
      const int64_t before = std::ssize(rows);
      rows += is_compressed ? std::string_view(shard.inflate(bytes, step_bytes + 1)) : bytes;
      if (list == kStrings && std::ssize(rows) - before != step_bytes) {
        host::fail<DataError>("a step of '", feature.name, "' does not have the ", step_bytes,
                              " bytes that features.json declares");
      }
    }
  }
}

bool holds_nan(std::string_view row, DType dtype) {
  for (const char* at = row.data(); at < row.data() + row.size(); at += size_of(dtype)) {
    if ((dtype == DType::kFloat16 && (load_unaligned<std::uint16_t>(at) & 0x7fff) > 0x7c00) ||
        (dtype == DType::kFloat32 && std::isnan(load_unaligned<float>(at))) ||
        (dtype == DType::kFloat64 && std::isnan(load_unaligned<double>(at)))) {
      return true;
    }
  }
  return false;
}

}  // namespace

DType StepFeature::stored_dtype() const {
  if (encoding != "none" || dtype == DType::kUInt64) return dtype;
  return is_floating(dtype) ? DType::kFloat32 : DType::kInt64;
}

StepReader::StepReader(ShardAccess shard, std::vector<StepFeature> features)
    : shard_(std::move(shard)) {
  for (StepFeature& feature : features) {
    // An episode has the same steps whichever features are wanted. Any one can count them.
    if (feature.is_wanted || is_action_feature(feature) || feature.name == kLastStepFlag ||
        (features_.empty() && &feature == &features.back())) {
      if (feature.width < 1) host::fail("a feature must have at least one value");
      features_.push_back(std::move(feature));
    }
  }
  rows_.resize(features_.size());
}

StepBlock StepReader::next(int64_t bytes) try {
  StepBlock block{{}, std::vector<std::string>(features_.size())};
  for (; bytes > 0 && position_ < shard_.size; ++record_) {
    int64_t steps = parse(next_record());
    steps -= ends_with_placeholder(steps) ? 1 : 0;
    block.lengths.push_back(steps);
    bytes -= (steps + 1) * int64_t{sizeof(int64_t)};  // Each row gets its episode's number.
    for (std::size_t i = 0; i < features_.size(); ++i) {
      const int64_t kept = features_[i].is_wanted ? steps * bytes_per_step(features_[i]) : 0;
      block.values[i].append(rows_[i], 0, kept);
      bytes -= kept;
    }
  }
  return block;
} catch (const DataError& error) {
  host::fail<DataError>(shard_.name, ", record ", record_, ": ", error.what());
}

std::string_view StepReader::next_record() {
  // The length and then the contents are each followed by a checksum, which TFRecord disguises.
  const auto take_checked = [&](std::uint64_t size) {
    constexpr int64_t kChecksumBytes = 4;
    if (std::cmp_greater(size, shard_.size - position_ - kChecksumBytes)) {
      host::fail<DataError>("the file is cut short: fetch it again");
    }
    const std::string_view bytes = shard_.bytes(position_, int64_t(size) + kChecksumBytes);
    const std::uint32_t masked = std::rotr(shard_.crc32c(bytes.substr(0, size)), 15) + 0xa282ead8;
    if (masked != load_unaligned<std::uint32_t>(bytes.data() + size)) {
      host::fail<DataError>("its checksum is wrong, so the file is damaged: fetch it again");
    }
    position_ += std::ssize(bytes);
    return bytes.substr(0, size);
  };
  std::uint64_t length = 0;
  take_checked(sizeof(length)).copy(reinterpret_cast<char*>(&length), sizeof(length));
  return take_checked(length);
}

int64_t StepReader::parse(std::string_view example) {
  for (std::string& rows : rows_) rows.clear();
  for (ProtoFields maps(example); maps.find(1);) {
    for (ProtoFields entries(maps.payload); entries.find(1);) {
      ProtoFields key(entries.payload);
      if (!key.find(1) || !key.payload.starts_with(kStepsPrefix)) continue;
      const auto feature =
          std::ranges::find(features_, key.payload.substr(kStepsPrefix.size()), &StepFeature::name);
      if (feature == features_.end()) continue;
      std::string& rows = rows_[feature - features_.begin()];
      rows.clear();  // Of two entries with one key, the later counts.
      for (ProtoFields value(entries.payload); value.find(2);) {
        append_feature(value.payload, *feature, shard_, rows);
      }
    }
  }
  const int64_t steps = rows_.empty() ? 0 : std::ssize(rows_[0]) / bytes_per_step(features_[0]);
  for (std::size_t i = 0; i < features_.size(); ++i) {
    const StepFeature& feature = features_[i];
    if (std::ssize(rows_[i]) != steps * bytes_per_step(feature)) {
      host::fail<DataError>("'", feature.name, "' has ",
                            std::ssize(rows_[i]) / size_of(feature.stored_dtype()),
                            " values, and not ", feature.width, " for each of the ", steps,
                            " steps of '", features_[0].name, "'");
    }
  }
  return steps;
}

/// RLDS lets the step that has `is_last` hold only the final observation. Many datasets have a real
/// action there all the same, and trainers use it. So only what stands for no action counts: a NaN,
/// or nothing but zeros after a step that had more.
bool StepReader::ends_with_placeholder(int64_t steps) const {
  const auto is_zero = [](std::string_view row) { return row.find_first_not_of('\0') == row.npos; };
  bool is_last = false;
  bool has_nan = false;
  bool is_still = true;
  bool was_still = true;
  for (std::size_t i = 0; i < features_.size() && steps > 0; ++i) {
    const int64_t size = bytes_per_step(features_[i]);
    const auto row = [&](int64_t step) {
      return std::string_view(rows_[i]).substr(std::max<int64_t>(step, 0) * size, size);
    };
    if (features_[i].name == kLastStepFlag) is_last = !is_zero(row(steps - 1));
    if (!is_action_feature(features_[i])) continue;
    has_nan = has_nan || holds_nan(row(steps - 1), features_[i].stored_dtype());
    is_still = is_still && is_zero(row(steps - 1));
    was_still = was_still && is_zero(row(steps - 2));
  }
  return is_last && (has_nan || (is_still && !was_still));
}

}  // namespace stepform::python
