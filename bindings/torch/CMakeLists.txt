# Torch's own CMake package wants a matching CUDA toolkit. The stable ABI needs only these two.
stepform_find_python_package(torch_dir torch)
find_path(STEPFORM_TORCH_INCLUDE_DIR torch/csrc/stable/library.h
  HINTS "${torch_dir}/include" NO_CACHE REQUIRED)
find_library(STEPFORM_TORCH_LIBRARY torch_cpu HINTS "${torch_dir}/lib" NO_CACHE REQUIRED)

add_library(stepform_torch SHARED ops.cpp tensors.cpp)
set_target_properties(stepform_torch PROPERTIES EXPORT_NAME torch)
target_include_directories(stepform_torch SYSTEM PRIVATE "${STEPFORM_TORCH_INCLUDE_DIR}")
target_compile_definitions(stepform_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(stepform_torch
  PRIVATE stepform "$<BUILD_INTERFACE:stepform_internal>" "${STEPFORM_TORCH_LIBRARY}" ${CMAKE_DL_LIBS})

install(TARGETS stepform_torch LIBRARY DESTINATION stepform COMPONENT python EXCLUDE_FROM_ALL)
