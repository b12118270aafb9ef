# Torch's own CMake package wants a matching CUDA toolkit. The stable ABI needs only these two.
stepform_find_python_package(torch_dir torch)
find_path(STEPFORM_TORCH_INCLUDE_DIR torch/csrc/stable/library.h
  HINTS "${torch_dir}/include" NO_CACHE REQUIRED)
find_library(STEPFORM_TORCH_LIBRARY torch_cpu HINTS "${torch_dir}/lib" NO_CACHE REQUIRED)

add_library(stepform_libtorch INTERFACE)
target_include_directories(stepform_libtorch SYSTEM INTERFACE "${STEPFORM_TORCH_INCLUDE_DIR}")
target_link_libraries(stepform_libtorch INTERFACE "${STEPFORM_TORCH_LIBRARY}")
cmake_path(GET STEPFORM_TORCH_LIBRARY PARENT_PATH torch_library_dir)
target_link_directories(stepform_libtorch INTERFACE "${torch_library_dir}")

add_library(stepform_torch SHARED ops.cpp tensors.cpp)
target_compile_definitions(stepform_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(stepform_torch
  PRIVATE stepform stepform_internal stepform_libtorch ${CMAKE_DL_LIBS})

install(TARGETS stepform_torch LIBRARY DESTINATION stepform COMPONENT python EXCLUDE_FROM_ALL)
