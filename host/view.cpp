#include <array>

#include "host/message.hpp"
#include "stepform/view.hpp"

namespace stepform {

const char* to_string(DType dtype) {
  constexpr std::array kNames{"bool",     "uint8",   "int8",   "uint16", "int16",
                              "uint32",   "int32",   "uint64", "int64",  "float16",
                              "bfloat16", "float32", "float64"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

void Dims::throw_too_many_axes() { host::fail("an array may have at most ", kMaxRank, " axes"); }

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int axis = 0; axis < dims.rank(); ++axis) {
    text += (axis == 0 ? "" : ", ") + std::to_string(dims[axis]);
  }
  return text + "]";
}

std::int64_t ConstView::size() const {
  // With room to spare, so that sizes in bytes and rounded-up grids cannot overflow either.
  constexpr std::int64_t kMaxSize = std::int64_t{1} << 56;
  std::int64_t size = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    empty = empty || extent == 0;
    if (extent < 0 || __builtin_mul_overflow(size, extent == 0 ? 1 : extent, &size) ||
        size > kMaxSize) {
      host::fail("no array can have shape ", shape);
    }
  }
  return empty ? 0 : size;
}

bool ConstView::is_dense() const {
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

}  // namespace stepform
