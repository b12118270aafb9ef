find_package(GTest REQUIRED)

# The golden cases, as JSON, become C++ initializers: the test program then needs no file or parser.
set(golden_header "${CMAKE_CURRENT_BINARY_DIR}/golden_cases.hpp")
add_custom_command(OUTPUT "${golden_header}"
  COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/golden/embed.py" "${golden_header}"
  DEPENDS golden/embed.py golden/hold_last.json golden/normalize.json)

add_executable(stepform_tests
  "${golden_header}"
  cpp/add_products_test.cpp
  cpp/affine_test.cpp
  cpp/arithmetic_test.cpp
  cpp/backend.cpp
  cpp/codec_test.cpp
  cpp/convert_rotation_test.cpp
  cpp/dtypes_test.cpp
  cpp/encode_test.cpp
  cpp/executor_test.cpp
  cpp/fuzz_test.cpp
  cpp/gather_chunks_test.cpp
  cpp/hold_last_test.cpp
  cpp/inspect_test.cpp
  cpp/large_test.cpp
  cpp/layout_test.cpp
  cpp/loader_test.cpp
  cpp/mix_chunks_test.cpp
  cpp/normalizer_test.cpp
  cpp/poses_test.cpp
  cpp/reader_test.cpp
  cpp/resample_test.cpp
  cpp/self_check_test.cpp
  cpp/state_and_slots_test.cpp
  cpp/stats_passes_test.cpp
  cpp/stats_test.cpp
  cpp/threads_test.cpp
  cpp/tokens_test.cpp
  fuzz/arrow_reader.cpp
  fuzz/fast_files.cpp
  fuzz/fast_ids.cpp
  fuzz/saved_engine.cpp
  fuzz/shapes.cpp)
target_include_directories(stepform_tests SYSTEM PRIVATE
  "${CMAKE_CURRENT_BINARY_DIR}" "${STEPFORM_ARROW_INCLUDE_DIR}")
target_link_libraries(stepform_tests PRIVATE stepform stepform_internal GTest::gtest_main)
target_compile_options(stepform_tests PRIVATE -Og)
stepform_precompile(stepform_tests <gtest/gtest.h> <random>)
stepform_compile_together(stepform_tests "^cpp/")
# These two have their own kWidth and the like.
set_source_files_properties(cpp/large_test.cpp cpp/poses_test.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(STEPFORM_CUDA STREQUAL "HARNESS")
  add_subdirectory(harness)
  target_sources(stepform_tests PRIVATE cpp/stream_test.cpp cpp/runtime_test.cpp harness/harness_test.cpp)
  target_link_libraries(stepform_tests PRIVATE stepform_harness)
elseif(STEPFORM_CUDA)
  target_sources(stepform_tests PRIVATE cpp/stream_test.cpp)
  target_link_libraries(stepform_tests PRIVATE CUDA::cudart_static)
endif()

# The executor under TSan, beside the plain library. A whole build with TSan takes minutes.
add_executable(stepform_executor_races EXCLUDE_FROM_ALL cpp/backend.cpp cpp/executor_test.cpp
  ../host/checks.cpp ../host/recipe/executor.cpp ../host/recipe/executor_flips.cpp
  ../host/recipe/executor_schedule.cpp)
set_target_properties(stepform_executor_races PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(stepform_executor_races PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(stepform_executor_races PRIVATE -fsanitize=thread)
target_link_libraries(stepform_executor_races PRIVATE stepform stepform_internal GTest::gtest_main)

add_test(NAME stepform_tests COMMAND stepform_tests)
