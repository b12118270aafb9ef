find_package(benchmark REQUIRED)

add_executable(stepform_bench
  affine.cpp floors.cpp gather_chunks.cpp gpu_timer.cpp hold_last.cpp measure.cpp serving.cpp
  stats.cpp)
target_link_libraries(stepform_bench PRIVATE stepform stepform_internal benchmark::benchmark_main)
if(STEPFORM_CUDA)
  target_compile_definitions(stepform_bench PRIVATE STEPFORM_BENCH_CUDA)
  target_link_libraries(stepform_bench PRIVATE CUDA::cudart_static)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.9)  # The first with cub::DeviceTransform.
    target_sources(stepform_bench PRIVATE cub_affine.cu)
    target_compile_definitions(stepform_bench PRIVATE STEPFORM_BENCH_CUB)
    set_target_properties(stepform_bench PROPERTIES CUDA_STANDARD 17)
  endif()
endif()
