stepform_find_python_package(nanobind_dir nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_dir}/cmake")

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  native/casters.cpp
  native/arguments.cpp
  native/chunker.cpp
  native/cli.cpp
  native/codec.cpp
  native/corpus.cpp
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
  native/relative.cpp
  native/reports.cpp
  native/rlds.cpp
  native/rlds_steps.cpp
  native/rules.cpp
  native/stats.cpp
  native/survey.cpp
  native/tokens.cpp
  native/torch_arguments.cpp
  native/torch_tensors.cpp
  native/values.cpp)
# Only Python finds and opens files, so a C++ program does not carry these.
set(corpus_sources
  corpus/arrow_columns.cpp
  corpus/data_files.cpp
  corpus/file_kinds.cpp
  corpus/path_numbers.cpp
  corpus/paths.cpp
  corpus/pickle_layout.cpp
  corpus/rlds_shards.cpp
  corpus/search.cpp
  corpus/units.cpp
  corpus/urls.cpp
  recordings/extraction.cpp
  recordings/layout.cpp
  recordings/tree.cpp
  recordings/zarr.cpp)
list(TRANSFORM corpus_sources PREPEND "${PROJECT_SOURCE_DIR}/host/")
target_sources(_core PRIVATE ${corpus_sources})
target_include_directories(_core SYSTEM PRIVATE "${STEPFORM_ARROW_INCLUDE_DIR}")
target_compile_definitions(_core PRIVATE STEPFORM_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE stepform stepform_internal Python::NumPy)
stepform_compile_together(_core "^native/|/host/" COLD
  "/host/corpus/|^native/(cli|corpus|dataset|formats|layout|options|plan|reports|rules|survey)\\.")
# nanobind's own sources are written to compile as one file too, which is quicker.
if(TARGET nanobind-static)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

install(TARGETS _core stepform LIBRARY DESTINATION stepform COMPONENT python EXCLUDE_FROM_ALL)
