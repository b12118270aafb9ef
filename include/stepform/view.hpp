#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "stepform/context.hpp"
#include "stepform/dtype.hpp"
#include "stepform/export.hpp"

namespace stepform {

inline constexpr int kMaxRank = 12;

/// One integer per axis: a shape or its strides.
class STEPFORM_API Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.end()) {}
  template <class Value>
  Dims(const Value* first, const Value* last) {
    for (; first != last; ++first) push_back(*first);
  }

  int rank() const { return rank_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + rank_; }

  /// A negative axis counts from the end.
  std::int64_t operator[](int axis) const { return values_[axis < 0 ? axis + rank_ : axis]; }
  std::int64_t& operator[](int axis) { return values_[axis < 0 ? axis + rank_ : axis]; }

  void push_back(std::int64_t value) {
    if (rank_ == kMaxRank) throw_too_many_axes();
    values_[rank_++] = value;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    bool same = a.rank_ == b.rank_;
    for (int axis = 0; same && axis < a.rank_; ++axis) same = a[axis] == b[axis];
    return same;
  }
  friend bool operator!=(const Dims& a, const Dims& b) { return !(a == b); }

 private:
  [[noreturn]] static void throw_too_many_axes();

  std::array<std::int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

/// "[2, 50, 32]".
STEPFORM_API std::string to_string(const Dims& dims);

/// The strides of a row-major array of `shape`.
inline Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // Unsigned: an absurd shape wraps here, and is refused by the op.
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return strides;
}

/// An array that someone else owns. Strides count elements, and may be zero or negative.
struct STEPFORM_API ConstView {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Device device;
  Dims shape;
  Dims strides;

  ConstView() = default;
  /// A row-major array.
  ConstView(const void* data, DType dtype, const Dims& shape, Device device = {})
      : data(data), dtype(dtype), device(device), shape(shape), strides(dense_strides(shape)) {}
  template <class T>
  ConstView(const T* data, const Dims& shape, Device device = {})
      : ConstView(data, dtype_of<T>(), shape, device) {}

  int rank() const { return shape.rank(); }
  /// The number of elements. Throws if an extent is negative or the size overflows.
  std::int64_t size() const;
  /// Whether the elements lie in row-major order with no gaps.
  bool is_dense() const;
};

/// A view that an op may write through.
struct View : ConstView {
  View() = default;
  View(void* data, DType dtype, const Dims& shape, Device device = {})
      : ConstView(data, dtype, shape, device) {}
  template <class T, class = std::enable_if_t<!std::is_const_v<T>>>
  View(T* data, const Dims& shape, Device device = {}) : ConstView(data, shape, device) {}

  void* mutable_data() const { return const_cast<void*>(data); }
};

}  // namespace stepform
