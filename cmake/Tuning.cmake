# For scripts/gpu-tune. Each folder of STEPFORM_TUNING_TRIALS, named KERNEL-NUMBER, has a
# kernels/cuda/tuning.hpp of its own, and gets a library in which that kernel is built with it.
# The target trials-KERNEL builds all of one kernel's.

set(tuned_affine affine)
set(tuned_gather_chunks gather_dense_chunks)
set(tuned_hold_last hold_last)
set(tuned_stats stats_fused stats_select)

file(GLOB trials "${STEPFORM_TUNING_TRIALS}/*-*")
foreach(trial IN LISTS trials)
  cmake_path(GET trial FILENAME name)
  string(REGEX REPLACE "-.*" "" kernel "${name}")
  list(JOIN tuned_${kernel} "|" replaced)
  list(TRANSFORM tuned_${kernel} REPLACE ".+" "kernels/cuda/\\0.cu" OUTPUT_VARIABLE sources)

  add_library(${name} SHARED EXCLUDE_FROM_ALL
    "$<FILTER:$<TARGET_OBJECTS:stepform>,EXCLUDE,/(${replaced})\\.cu|\\.[gp]ch$>")
  stepform_add_cuda(${name} ${sources})
  target_include_directories(${name} PRIVATE "${trial}" include)
  target_link_libraries(${name} PRIVATE stepform_internal Threads::Threads)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME stepform LIBRARY_OUTPUT_DIRECTORY "${trial}")
  add_dependencies(${name} stepform)
  if(NOT TARGET trials-${kernel})
    add_custom_target(trials-${kernel})
  endif()
  add_dependencies(trials-${kernel} ${name})
endforeach()
