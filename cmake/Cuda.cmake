# Decides how the CUDA sources are built, and defines `stepform_add_cuda(target sources...)`.

include(CudaFlags)

# What a build without CUDA says when it is asked for a GPU. pip hides the warnings here.
set(stepform_without_cuda "reinstall it with nvcc on PATH")
if(STEPFORM_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  find_program(stepform_nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc NO_CACHE)
  if(stepform_nvcc)
    execute_process(COMMAND "${stepform_nvcc}" --version OUTPUT_VARIABLE nvcc_says)
  endif()
  if(nvcc_says MATCHES "release (([0-9]|1[01])\\.[0-9]+)")
    set(stepform_without_cuda "its nvcc was ${CMAKE_MATCH_1}, so reinstall it with 12 or later")
    set(STEPFORM_CUDA OFF)
  else()
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(STEPFORM_CUDA ON)
    else()
      set(STEPFORM_CUDA OFF)
      if(stepform_nvcc)
        set(stepform_without_cuda
          "its nvcc compiled nothing, so reinstall it with a C++ compiler that nvcc supports")
      endif()
    endif()
  endif()
  if(stepform_nvcc AND NOT STEPFORM_CUDA)
    message(WARNING "stepform is built without CUDA; ${stepform_without_cuda}")
  endif()
endif()

if(STEPFORM_CUDA STREQUAL "HARNESS")
  if(SKBUILD OR NOT STEPFORM_TESTS)
    message(FATAL_ERROR "The CUDA harness is for tests only")
  endif()
elseif(STEPFORM_CUDA)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES OR NOT "$ENV{CUDAARCHS}" STREQUAL "")
    set(has_own_architectures TRUE)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  stepform_gpus_known_to(${CMAKE_CUDA_COMPILER_VERSION} stepform_every_gpu)
  if(NOT has_own_architectures)
    set(CMAKE_CUDA_ARCHITECTURES "${stepform_every_gpu}" CACHE STRING "CUDA architectures" FORCE)
  endif()
endif()
message(STATUS "stepform: CUDA ${STEPFORM_CUDA} ${CMAKE_CUDA_ARCHITECTURES}")

# Makes the machine code for every GPU from two PTX versions, where CMake would compile each source
# to PTX once per GPU, which is three quarters of nvcc's work. The kernels need nothing newer than
# 80, the first that converts to bfloat16 in one instruction.
function(stepform_share_ptx target)
  list(SUBLIST stepform_every_gpu 1 -1 codes)
  list(TRANSFORM codes REPLACE "([0-9]+).*" "sm_\\1")
  list(JOIN codes "," codes)
  set(flags --generate-code=arch=compute_75,code=sm_75
            --generate-code=arch=compute_80,code=[compute_80,${codes}])
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
endfunction()

function(stepform_add_cuda target)
  if(STEPFORM_CUDA STREQUAL "HARNESS")
    set_source_files_properties(${ARGN} PROPERTIES
      LANGUAGE CXX COMPILE_OPTIONS -fno-strict-aliasing SKIP_PRECOMPILE_HEADERS ON)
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
    get_target_property(architectures ${target} CUDA_ARCHITECTURES)
    if(architectures STREQUAL stepform_every_gpu)
      stepform_share_ptx(${target})
    endif()
    list(JOIN architectures " " architectures)
    target_compile_definitions(${target} PRIVATE STEPFORM_CUDA_ARCHITECTURES="${architectures}")
  else()
    target_sources(${target} PRIVATE kernels/cuda/absent.cpp runtime/absent.cpp)
    set_source_files_properties(runtime/absent.cpp PROPERTIES
      COMPILE_DEFINITIONS STEPFORM_WITHOUT_CUDA="${stepform_without_cuda}")
  endif()
endfunction()

# For scripts/check-sass: the kernels that stream, for the GPUs that have the least room for them.
if(STEPFORM_TESTS)
  if(STEPFORM_CUDA AND NOT STEPFORM_CUDA STREQUAL "HARNESS")
    add_library(stepform_small_gpus STATIC EXCLUDE_FROM_ALL)
    set_target_properties(stepform_small_gpus PROPERTIES
      CUDA_ARCHITECTURES "75-real;80-real" EXPORT_COMPILE_COMMANDS OFF)
    stepform_add_cuda(stepform_small_gpus
      kernels/cuda/affine.cu kernels/cuda/gather_dense_chunks.cu kernels/cuda/hold_last.cu)
    target_include_directories(stepform_small_gpus PRIVATE include)
    target_link_libraries(stepform_small_gpus PRIVATE stepform_internal)
  else()
    add_custom_target(stepform_small_gpus)
  endif()
endif()
