# Decides how the CUDA sources are built, and defines `stepform_add_cuda(target sources...)`.

include(CudaFlags)

if(STEPFORM_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(STEPFORM_CUDA ON)
  else()
    set(STEPFORM_CUDA OFF)
  endif()
endif()

if(STEPFORM_CUDA STREQUAL "HARNESS")
  if(SKBUILD OR NOT STEPFORM_TESTS)
    message(FATAL_ERROR "The CUDA harness is for tests only")
  endif()
elseif(STEPFORM_CUDA)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
    enable_language(CUDA)
  else()
    enable_language(CUDA)
    # PTX for 80 serves whatever has no machine code here, and PTX for the newest serves the future.
    set(architectures 75-real 80 86-real 89-real)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
      list(APPEND architectures 90)
    else()
      list(APPEND architectures 90-real 100-real 120)
    endif()
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "CUDA architectures" FORCE)
  endif()
  find_package(CUDAToolkit 12 REQUIRED)
endif()
message(STATUS "stepform: CUDA ${STEPFORM_CUDA} ${CMAKE_CUDA_ARCHITECTURES}")

function(stepform_add_cuda target)
  if(STEPFORM_CUDA STREQUAL "HARNESS")
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -fno-strict-aliasing)
    target_sources(${target} PRIVATE ${ARGN})
    target_link_libraries(${target} PRIVATE stepform_harness)
    target_compile_definitions(${target} PRIVATE STEPFORM_CUDA_ARCHITECTURES="harness")
  elseif(STEPFORM_CUDA)
    target_sources(${target} PRIVATE ${ARGN})
    # With the runtime linked statically, the library loads where there is no driver.
    set_target_properties(${target} PROPERTIES
      CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Static
      CUDA_VISIBILITY_PRESET hidden)
    target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})  # NVTX finds a profiler with dlopen.
    target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
    stepform_cuda_flags(flags)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
    list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
    target_compile_definitions(${target} PRIVATE STEPFORM_CUDA_ARCHITECTURES="${architectures}")
  else()
    target_sources(${target} PRIVATE kernels/cuda/absent.cpp runtime/absent.cpp)
  endif()
endfunction()

# For scripts/check-sass: the kernels that stream, for the GPUs that have the least room for them.
if(STEPFORM_TESTS)
  if(STEPFORM_CUDA AND NOT STEPFORM_CUDA STREQUAL "HARNESS")
    add_library(stepform_small_gpus STATIC EXCLUDE_FROM_ALL)
    stepform_add_cuda(stepform_small_gpus
      kernels/cuda/affine.cu kernels/cuda/gather_dense_chunks.cu kernels/cuda/hold_last.cu)
    target_include_directories(stepform_small_gpus PRIVATE include)
    target_link_libraries(stepform_small_gpus PRIVATE stepform_internal)
    set_target_properties(stepform_small_gpus PROPERTIES
      CUDA_ARCHITECTURES "75-real;86-real;89-real" EXPORT_COMPILE_COMMANDS OFF)
  else()
    add_custom_target(stepform_small_gpus)
  endif()
endif()
