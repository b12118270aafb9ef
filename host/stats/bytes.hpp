#pragma once

// The stored form of a statistics engine: little-endian numbers, one field at a time, so that it
// does not depend on how a compiler lays structs out. Each class lists its fields once, in a
// `transfer` that serves both directions.

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "host/message.hpp"

namespace stepform::host {

static_assert(std::endian::native == std::endian::little);

class ByteStream {
 public:
  /// For writing.
  ByteStream() = default;
  explicit ByteStream(std::string_view bytes) : unread_(bytes), reads_(true) {}

  bool reads() const { return reads_; }

  /// The first thing in a stream. Version 2 added plans that narrow, and shared keys.
  void transfer_version() {
    numbers(version_);
    if (version_ < 1 || version_ > kVersion) {
      fail<DataError>("the saved statistics have version ", version_,
                      ", which this release cannot read");
    }
  }
  std::uint32_t version() const { return version_; }

  template <class T>
  void block(std::span<T> values) {
    static_assert(std::is_arithmetic_v<T>);
    const std::size_t size = values.size_bytes();
    if (size == 0) return;
    if (!reads_) {
      written_.append(reinterpret_cast<const char*>(values.data()), size);
      return;
    }
    expect(size <= unread_.size());
    unread_.copy(reinterpret_cast<char*>(values.data()), size);
    unread_.remove_prefix(size);
  }

  template <class... T>
  void numbers(T&... values) {
    (block(std::span(&values, 1)), ...);
  }

  /// Numbers of values, which are small enough that no sum of them overflows.
  template <class... T>
  void counts(T&... values) {
    numbers(values...);
    expect((is_count(values) && ...));
  }

  static bool is_count(std::int64_t value) { return value >= 0 && value <= std::int64_t{1} << 50; }

  void flag(bool& value) {
    std::uint8_t byte = value ? 1 : 0;
    numbers(byte);
    value = byte != 0;
  }

  /// A count, then `each(element)` for that many.
  template <class T, class Each>
  void list(std::vector<T>& elements, const Each& each) {
    std::uint64_t count = elements.size();
    numbers(count);
    expect(!reads_ || count <= unread_.size());
    elements.resize(count);
    for (T& element : elements) each(element);
  }

  /// Something that the reader knows already, and that must not differ.
  template <class T>
  void same(T value) {
    T stored = value;
    numbers(stored);
    if (stored != value)
      fail<DataError>("the saved statistics are of other options, or other widths");
  }

  static void expect(bool sound) {
    if (!sound) fail<DataError>("the saved statistics are damaged");
  }

  std::string finish() {
    expect(unread_.empty());
    return std::move(written_);
  }

 private:
  static constexpr std::uint32_t kVersion = 2;

  std::uint32_t version_ = kVersion;
  std::string written_;
  std::string_view unread_;
  bool reads_ = false;
};

}  // namespace stepform::host
