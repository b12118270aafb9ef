#pragma once

// A minimal producer of Arrow streams, so that the reader's tests need no Arrow library.

#include <cerrno>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tests/cpp/arrow_node.hpp"

namespace stepform::test {

class ArrowTable {
 public:
  explicit ArrowTable(std::int64_t rows, std::int64_t rows_per_batch = 1000)
      : rows_(rows), rows_per_batch_(rows_per_batch) {}

  /// The values must outlive the table. `validity` is a bitmap, or null.
  ArrowTable& scalars(const char* name, const char* format, const void* values,
                      const void* validity = nullptr) {
    return add(node(name, format, rows_, validity, values));
  }

  ArrowTable& lists(const char* name, const std::vector<std::int32_t>& offsets,
                    const std::vector<float>& values) {
    Node& list = node(name, "+l", rows_, nullptr, offsets.data());
    list.adopt(node("item", "f", std::ssize(values), nullptr, values.data()));
    return add(list);
  }

  /// Makes the stream fail, after its batches, as a truncated file's would.
  ArrowTable& failing() {
    fails_ = true;
    return *this;
  }

  /// Batches are slices, so every one but the first has an offset.
  ArrowArrayStream* stream() {
    next_row_ = 0;
    stream_ = {get_schema, get_next, [](ArrowArrayStream*) { return "the disk fell off"; },
               [](ArrowArrayStream* self) { self->release = nullptr; }, this};
    return &stream_;
  }

 private:
  using Node = ArrowNode;

  Node& node(const char* name, const char* format, std::int64_t length, const void* validity,
             const void* data) {
    Node& made = nodes_.emplace_back();
    made.schema.format = format;
    made.schema.name = name;
    made.buffers = {validity, data};
    made.array.length = length;
    made.array.null_count = validity == nullptr ? 0 : -1;
    made.array.n_buffers = 2;
    made.array.buffers = made.buffers.data();
    return made;
  }

  ArrowTable& add(Node& column) {
    root_.adopt(column);
    return *this;
  }

  static int get_schema(ArrowArrayStream* stream, ArrowSchema* out) {
    *out = static_cast<ArrowTable*>(stream->private_data)->root_.schema;
    return 0;
  }

  static int get_next(ArrowArrayStream* stream, ArrowArray* out) {
    ArrowTable& self = *static_cast<ArrowTable*>(stream->private_data);
    *out = {};
    if (self.next_row_ == self.rows_) return self.fails_ ? EIO : 0;
    *out = self.root_.array;
    out->offset = self.next_row_;
    out->length = std::min(self.rows_per_batch_, self.rows_ - self.next_row_);
    self.next_row_ += out->length;
    return 0;
  }

  std::int64_t rows_;
  std::int64_t rows_per_batch_;
  std::int64_t next_row_ = 0;
  bool fails_ = false;
  std::deque<Node> nodes_;
  Node& root_ = node("", "+s", 0, nullptr, nullptr);
  ArrowArrayStream stream_{};
};

}  // namespace stepform::test
