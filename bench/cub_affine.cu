#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_transform.cuh>

#include "bench/cub_affine.hpp"
#include "kernels/cell.hpp"
#include "kernels/divider.hpp"
#include "kernels/scalar.hpp"
#include "stepform/error.hpp"

namespace stepform::bench {
namespace {

template <class T>
struct ApplyCell {
  kernels::Table table;
  kernels::Divider<int> period;

  __device__ T operator()(T x, int index) const {
    const auto cell = table.cell<float, false>(period.divide(index).remainder);
    return kernels::convert<T>(cell.apply<false>(kernels::convert<float>(x)));
  }
};

template <class T>
cudaError_t transform(const ConstView& x, const ConstView& table, const View& y,
                      cudaStream_t stream) {
  const auto period = static_cast<int>(table.size() / 3);
  return cub::DeviceTransform::Transform(
      ::cuda::std::make_tuple(static_cast<const T*>(x.data), thrust::counting_iterator<int>(0)),
      static_cast<T*>(y.mutable_data()), static_cast<int>(x.size()),
      ApplyCell<T>{{table.data, period}, kernels::Divider<int>(period)}, stream);
}

}  // namespace

void cub_affine(const ConstView& x, const ConstView& table, const View& y, const Context& context) {
  const auto run = x.dtype == DType::kFloat32 ? transform<float> : transform<BFloat16>;
  const cudaError_t status = run(x, table, y, static_cast<cudaStream_t>(context.stream));
  if (status != cudaSuccess) throw CudaError(cudaGetErrorString(status));
}

}  // namespace stepform::bench
