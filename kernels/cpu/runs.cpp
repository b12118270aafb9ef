#include "kernels/cpu/runs.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {

template <class T>
void convert_run(const void* data, DType dtype, int64_t first, int64_t stride, int64_t count,
                 T* out) {
  with_elements(data, dtype, [=](const auto* elements) {
    vectorized([=, run = elements + first] {
      if (stride == 1) return cover(count, [=](int64_t i) { out[i] = convert<T>(run[i]); });
      for (int64_t i = 0; i < count; ++i) out[i] = convert<T>(run[i * stride]);
    });
  });
}

template void convert_run(const void*, DType, int64_t, int64_t, int64_t, float*);
template void convert_run(const void*, DType, int64_t, int64_t, int64_t, double*);

}  // namespace stepform::kernels::cpu
