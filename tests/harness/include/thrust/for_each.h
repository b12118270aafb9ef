#pragma once

#include <thrust/execution_policy.h>
#include <thrust/system_error.h>

#include <cstdint>

namespace thrust {

template <class Iterator, class Body>
void for_each_n(cuda::NoSyncPolicy policy, Iterator first, std::int64_t count, Body body) {
  const cudaError_t status = harness::launch_each(policy.stream, count, sizeof(Body),
                                                  [=](std::int64_t index) { body(first[index]); });
  if (status != cudaSuccess) throw system_error(status, std::generic_category());
}

}  // namespace thrust
