#pragma once

#include <arrow/c/abi.h>

#include <array>
#include <vector>

namespace stepform::test {

/// A type and an array of the Arrow C interface, which own nothing, and the lists that they point
/// to.
struct ArrowNode {
  ArrowSchema schema{};
  ArrowArray array{};
  std::array<const void*, 2> buffers{};
  std::vector<ArrowSchema*> schemas;
  std::vector<ArrowArray*> arrays;

  ArrowNode() {
    schema.release = [](ArrowSchema* self) { self->release = nullptr; };
    array.release = [](ArrowArray* self) { self->release = nullptr; };
  }

  void adopt(ArrowNode& child) {
    schemas.push_back(&child.schema);
    arrays.push_back(&child.array);
    schema.children = schemas.data();
    array.children = arrays.data();
    schema.n_children = array.n_children = std::ssize(arrays);
  }
};

}  // namespace stepform::test
