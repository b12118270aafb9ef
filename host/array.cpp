#include <algorithm>
#include <cstring>

#include "host/checks.hpp"
#include "runtime/gpu_memory.hpp"
#include "runtime/host_memory.hpp"
#include "stepform/array.hpp"

namespace stepform {
namespace {

std::shared_ptr<void> allocate(DType dtype, const Dims& shape, Device device) {
  const std::int64_t size = ConstView(nullptr, dtype, shape).size();
  const auto bytes = static_cast<std::size_t>(std::max<std::int64_t>(size, 1) * size_of(dtype));
  return device.is_cuda() ? runtime::allocate(bytes, device) : runtime::allocate_host(bytes);
}

}  // namespace

Array::Array(DType dtype, const Dims& shape, Device device)
    : Array(allocate(dtype, shape, device), dtype, shape, device) {}

Array copy_to(const ConstView& source, Device device, void* stream) {
  host::check_dense("the source of a copy", source, source.dtype, source.shape, {source.device});
  Array result(source.dtype, source.shape, device);
  const auto bytes = static_cast<std::size_t>(source.size() * size_of(source.dtype));
  const Context context{source.device.is_cuda() ? source.device : device, stream};
  if (context.device.is_cuda()) {
    // Even a copy from pageable memory may still be on its way when the call returns.
    runtime::copy(result.data<void>(), source.data, bytes, context);
    runtime::synchronize(context);
  } else if (bytes > 0) {
    std::memcpy(result.data<void>(), source.data, bytes);
  }
  return result;
}

}  // namespace stepform
