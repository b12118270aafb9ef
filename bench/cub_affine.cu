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
cudaError_t transform(const Array& x, const Array& table, const Array& y) {
  const auto period = static_cast<int>(table.view().size() / 3);
  return cub::DeviceTransform::Transform(
      ::cuda::std::make_tuple(x.data<T>(), thrust::counting_iterator<int>(0)), y.data<T>(),
      static_cast<int>(x.view().size()),
      ApplyCell<T>{{table.view().data, period}, kernels::Divider<int>(period)});
}

}  // namespace

void cub_affine(const Array& x, const Array& table, const Array& y) {
  const cudaError_t status = x.view().dtype == DType::kFloat32 ? transform<float>(x, table, y)
                                                               : transform<BFloat16>(x, table, y);
  if (status != cudaSuccess) throw CudaError(cudaGetErrorString(status));
}

}  // namespace stepform::bench
