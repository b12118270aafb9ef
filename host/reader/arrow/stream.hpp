#pragma once

#include <arrow/c/abi.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "host/message.hpp"

namespace stepform::host {

/// Owns a struct of the Arrow C interface, and releases it.
template <class Struct>
struct Owned {
  Struct value{};

  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { reset(); }

  void reset() {
    if (value.release != nullptr) value.release(&value);
  }
};

/// With room to spare, so that a position times a row's width cannot overflow.
inline bool has_sound_length(const ArrowArray& array) {
  constexpr std::int64_t kMost = std::int64_t{1} << 44;
  return array.offset >= 0 && array.offset <= kMost && array.length >= 0 && array.length <= kMost;
}

/// A stream of record batches. Its failures throw `DataError`, naming the source.
class BatchStream {
 public:
  /// Takes the stream over, and marks the caller's struct as released.
  BatchStream(ArrowArrayStream* stream, std::string source) : source_(std::move(source)) {
    if (stream == nullptr || stream->release == nullptr) {
      fail<DataError>(source_, ": the Arrow stream has been consumed already");
    }
    stream_.value = *stream;
    stream->release = nullptr;
    check(stream_.value.get_schema(&stream_.value, &schema_.value));
    if (std::string_view(schema_.value.format) != "+s") {
      fail<DataError>(source_, ": the Arrow stream is of one array, not of a table's batches");
    }
    for (std::int64_t i = 0; i < schema().n_children; ++i) {
      const char* name = schema().children[i]->name;
      names_.emplace_back(name == nullptr ? "" : name);
    }
  }

  const ArrowSchema& schema() const { return schema_.value; }
  const std::vector<std::string>& names() const { return names_; }

  /// The place of a column that it has.
  std::int64_t position(const std::string& name) const {
    const auto found = std::ranges::find(names_, name);
    if (found == names_.end()) fail<DataError>(source_, ": there is no column '", name, "'");
    return found - names_.begin();
  }

  /// The next batch, valid until the next call, or null at the end.
  const ArrowArray* next() {
    batch_.reset();
    check(stream_.value.get_next(&stream_.value, &batch_.value));
    if (batch_.value.release == nullptr) return nullptr;
    if (batch_.value.n_children != schema().n_children || !has_sound_length(batch_.value)) {
      fail<DataError>(source_, ": a batch does not match the Arrow stream's schema");
    }
    return &batch_.value;
  }

 private:
  void check(int status) {
    if (status == 0) return;
    const char* reason = stream_.value.get_last_error(&stream_.value);
    fail<DataError>(source_, ": ",
                    reason == nullptr ? std::generic_category().message(status) : reason);
  }

  std::string source_;
  std::vector<std::string> names_;
  Owned<ArrowArrayStream> stream_;
  Owned<ArrowSchema> schema_;
  Owned<ArrowArray> batch_;
};

}  // namespace stepform::host
