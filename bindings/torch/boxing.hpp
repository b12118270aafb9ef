#pragma once

// Plain C++ functions as kernels that Torch's dispatcher can call.

#include <bit>
#include <cstring>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "bindings/torch/tensors.hpp"
#include "runtime/out_of_memory.hpp"
#include "stepform/error.hpp"

namespace stepform::libtorch {

/// `take` gives the value in a slot, and with it the duty to free what the slot owned.
template <class T>
struct Argument {
  static T take(Slot slot) {
    static_assert(std::is_scalar_v<T> && sizeof(T) <= sizeof(Slot));
    T value;
    std::memcpy(&value, &slot, sizeof value);
    return value;
  }
};

template <>
struct Argument<Tensor> {
  static Tensor take(Slot slot) { return Tensor(std::bit_cast<TensorHandle>(slot)); }
};

template <class T>
struct Argument<std::optional<T>> {
  static std::optional<T> take(Slot slot) {
    const std::unique_ptr<Slot> inner(std::bit_cast<Slot*>(slot));
    return inner ? std::optional(Argument<T>::take(*inner)) : std::nullopt;
  }
};

/// Where Torch cannot pass a list, it comes packed in a tensor: see `Library::define`.
template <class T>
struct Argument<std::vector<T>> {
  static_assert(std::is_same_v<T, std::int64_t> || std::is_same_v<T, double>);

  static std::vector<T> take(Slot slot) {
    if (!shim().get_list_size) return unpack(Argument<Tensor>::take(slot));
    auto* list = std::bit_cast<ListHandle>(slot);
    std::vector<T> values(ask(shim().get_list_size, list));
    for (std::size_t i = 0; i < values.size(); ++i) {
      shim().get_list_item(list, i, &slot);
      values[i] = Argument<T>::take(slot);
    }
    shim().delete_list(list);
    return values;
  }

  static std::vector<T> unpack(const Tensor& packed) {
    const View view = view_of(packed, "a packed list");
    const DType dtype = std::is_same_v<T, double> ? DType::kFloat64 : DType::kInt64;
    if (view.dtype != dtype || view.device.is_cuda() || !view.is_dense()) {
      throw ArgumentError(std::string("a packed list must be dense host ") + to_string(dtype));
    }
    const auto* values = static_cast<const T*>(view.data);
    return {values, values + view.size()};
  }
};

inline void give(Slot* stack, Tensor result) { *stack = std::bit_cast<Slot>(result.release()); }

template <class... Tensors>
void give(Slot* stack, std::tuple<Tensors...> results) {
  std::apply([&](Tensors&... each) { (give(stack++, std::move(each)), ...); }, results);
}

template <class Result, class... Parameters>
void call_on_stack(Result (*op)(Parameters...), Slot* stack, std::uint64_t arguments) {
  if (arguments != sizeof...(Parameters)) throw std::logic_error("an op differs from its schema");
  [&]<std::size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    give(stack, op(Argument<std::decay_t<Parameters>>::take(stack[kPlaces])...));
  }(std::index_sequence_for<Parameters...>{});
}

template <auto kOp>
void boxed(Slot* stack, std::uint64_t arguments, std::uint64_t /*results*/) {
  try {
    call_on_stack(kOp, stack, arguments);
  } catch (const runtime::OutOfMemory& error) {
    shim().throw_out_of_memory(error.what());
  }
}

}  // namespace stepform::libtorch
