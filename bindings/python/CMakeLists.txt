stepform_find_python_package(nanobind_dir nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_dir}/cmake")

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  native/casters.cpp
  native/arguments.cpp
  native/chunker.cpp
  native/cli.cpp
  native/codec.cpp
  native/dataset.cpp
  native/device_array.cpp
  native/episodes.cpp
  native/executor.cpp
  native/foreign_arrays.cpp
  native/layout.cpp
  native/loader.cpp
  native/formats.cpp
  native/module.cpp
  native/numpy_arrays.cpp
  native/operand.cpp
  native/ops.cpp
  native/options.cpp
  native/pickle_limits.cpp
  native/plan.cpp
  native/reader.cpp
  native/recipe.cpp
  native/recordings.cpp
  native/recordings/extraction.cpp
  native/recordings/layout.cpp
  native/recordings/tree.cpp
  native/relative.cpp
  native/rlds.cpp
  native/rlds_steps.cpp
  native/rules.cpp
  native/stats.cpp
  native/survey.cpp
  native/tokens.cpp
  native/torch_arguments.cpp
  native/torch_tensors.cpp
  native/values.cpp)
target_compile_definitions(_core PRIVATE STEPFORM_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE stepform stepform_internal Python::NumPy)
stepform_compile_together(_core "^native/")
# nanobind's own sources are written to compile as one file too, which is quicker.
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

install(TARGETS _core stepform LIBRARY DESTINATION stepform COMPONENT python EXCLUDE_FROM_ALL)
