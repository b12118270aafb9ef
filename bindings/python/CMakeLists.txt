stepform_find_python_package(nanobind_dir nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_dir}/cmake")

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  native/chunker.cpp
  native/crc32.cpp
  native/module.cpp
  native/numpy_arrays.cpp
  native/operand.cpp
  native/ops.cpp
  native/pickle_limits.cpp
  native/plan.cpp
  native/reader.cpp
  native/relative.cpp
  native/stats.cpp
  native/torch_tensors.cpp)
target_compile_definitions(_core PRIVATE STEPFORM_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE stepform stepform_internal Python::NumPy)

install(TARGETS _core stepform LIBRARY DESTINATION stepform COMPONENT python EXCLUDE_FROM_ALL)
