cmake_minimum_required(VERSION 3.25)
project(stepform VERSION 0.1.0 LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

set(STEPFORM_CUDA AUTO CACHE STRING "ON, OFF, AUTO (with nvcc present), or HARNESS (tests only)")
set(STEPFORM_AVX512 ON CACHE STRING "ON, OFF, or EMULATED (tests only, with SIMDe)")
set(STEPFORM_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")
option(STEPFORM_JSON "Build stepform::json, which needs nlohmann-json" OFF)
option(STEPFORM_IO "Build that and stepform::io, which needs Arrow's Parquet" OFF)
option(STEPFORM_PYTHON "Build the Python module" OFF)
option(STEPFORM_TORCH "Build the LibTorch custom ops" OFF)
option(STEPFORM_TESTS "Build the GoogleTest programs" OFF)
option(STEPFORM_FUZZERS "Define the libFuzzer programs, which need Clang" OFF)
option(STEPFORM_BENCHMARKS "Build the Google Benchmark program" OFF)
option(STEPFORM_STRICT "Make warnings errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(Compiler)
include(Cuda)
include(Dependencies)
include(Precompile)

add_library(stepform SHARED
  host/array.cpp
  host/checks.cpp
  host/cli/commands.cpp
  host/cli/flags.cpp
  host/context.cpp
  host/device_names.cpp
  host/doctor/report.cpp
  host/doctor/self_check.cpp
  host/formats/checkpoint.cpp
  host/formats/digest.cpp
  host/formats/file_format.cpp
  host/formats/gr00t_checkpoint.cpp
  host/formats/gr00t_keys.cpp
  host/formats/key_joints.cpp
  host/formats/key_parts.cpp
  host/formats/lerobot_checkpoint.cpp
  host/formats/lerobot_scaling.cpp
  host/formats/lerobot_steps.cpp
  host/formats/matching.cpp
  host/formats/misuse.cpp
  host/formats/openvla_checkpoint.cpp
  host/formats/parts.cpp
  host/formats/recipe_file.cpp
  host/formats/stats_fields.cpp
  host/formats/trainer_file.cpp
  host/formats/version_one.cpp
  host/inspect/inspector.cpp
  host/inspect/outliers.cpp
  host/inspect/profile.cpp
  host/inspect/relations.cpp
  host/inspect/report.cpp
  host/inspect/sketch.cpp
  host/jobs/check_plan.cpp
  host/jobs/chunk_files.cpp
  host/jobs/correlation.cpp
  host/layout/groups.cpp
  host/layout/joints.cpp
  host/layout/layout.cpp
  host/layout/metadata.cpp
  host/layout/pairing.cpp
  host/layout/picks.cpp
  host/layout/pool.cpp
  host/layout/record.cpp
  host/loader/blocks.cpp
  host/loader/order.cpp
  host/loader/plan.cpp
  host/loader/weights.cpp
  host/ops/add_products.cpp
  host/ops/affine.cpp
  host/ops/chunker.cpp
  host/ops/delta.cpp
  host/ops/delta_codes.cpp
  host/ops/delta_plan.cpp
  host/ops/gather_chunks.cpp
  host/ops/hold_last.cpp
  host/ops/mix_chunks.cpp
  host/ops/norm_stats.cpp
  host/ops/normalizer.cpp
  host/ops/rotation.cpp
  host/ops/slot_plan.cpp
  host/ops/table.cpp
  host/reader/budget.cpp
  host/reader/clock.cpp
  host/reader/column_choice.cpp
  host/reader/division.cpp
  host/reader/episode_hints.cpp
  host/reader/episode_order.cpp
  host/reader/episode_times.cpp
  host/reader/gaps.cpp
  host/reader/held_episodes.cpp
  host/reader/interpolator.cpp
  host/reader/lerobot_files.cpp
  host/reader/lost_presses.cpp
  host/reader/precision.cpp
  host/reader/prepared_values.cpp
  host/reader/resample.cpp
  host/reader/row_store.cpp
  host/reader/select_columns.cpp
  host/reader/spill.cpp
  host/reader/survey.cpp
  host/reader/uploader.cpp
  host/recipe/causes.cpp
  host/recipe/checksum.cpp
  host/recipe/codec.cpp
  host/recipe/codec_tokens.cpp
  host/recipe/derived.cpp
  host/recipe/executor.cpp
  host/recipe/executor_flips.cpp
  host/recipe/executor_schedule.cpp
  host/recipe/openpi_model.cpp
  host/recipe/option_table.cpp
  host/recipe/options.cpp
  host/recipe/presets.cpp
  host/recipe/recipe.cpp
  host/recipe/value.cpp
  host/rules/audit.cpp
  host/rules/check.cpp
  host/rules/check_data.cpp
  host/rules/finite.cpp
  host/rules/fitted.cpp
  host/rules/misfits.cpp
  host/rules/probe.cpp
  host/rules/rare_ranges.cpp
  host/rules/remedies.cpp
  host/rules/rules.cpp
  host/rules/scans.cpp
  host/rules/tables.cpp
  host/rules/units.cpp
  host/spelling.cpp
  host/stats/brackets.cpp
  host/stats/count_between.cpp
  host/stats/counting.cpp
  host/stats/engine.cpp
  host/stats/fields.cpp
  host/stats/gpu_sample.cpp
  host/stats/mixed_search.cpp
  host/stats/mixture.cpp
  host/stats/narrowing.cpp
  host/stats/one_pass.cpp
  host/stats/passes.cpp
  host/stats/plan_pass.cpp
  host/stats/resumed_run.cpp
  host/stats/selection.cpp
  host/stats/shard.cpp
  host/stats/shared_ranks.cpp
  host/stats/state_rows.cpp
  host/stats/tally.cpp
  host/stats/transfer.cpp
  host/tokens/bins.cpp
  host/tokens/bpe.cpp
  host/tokens/either.cpp
  host/tokens/fast.cpp
  host/tokens/fast_files.cpp
  host/tokens/text.cpp
  host/tokens/token_chunker.cpp
  host/tokens/token_texts.cpp
  host/view.cpp
  kernels/cpu/add_products.cpp
  kernels/cpu/affine.cpp
  kernels/cpu/affine_parts.cpp
  kernels/cpu/bins.cpp
  kernels/cpu/columns.cpp
  kernels/cpu/convert_rotation.cpp
  kernels/cpu/dct.cpp
  kernels/cpu/gather_chunks.cpp
  kernels/cpu/gather_parts.cpp
  kernels/cpu/gather_vectors.cpp
  kernels/cpu/hold_last.cpp
  kernels/cpu/isa.cpp
  kernels/cpu/keys.cpp
  kernels/cpu/make_table.cpp
  kernels/cpu/model_rows.cpp
  kernels/cpu/part_columns.cpp
  kernels/cpu/part_tile.cpp
  kernels/cpu/runs.cpp
  kernels/cpu/shared_scan.cpp
  kernels/cpu/sieve.cpp
  kernels/cpu/slab_columns.cpp
  kernels/cpu/stats_one_pass.cpp
  kernels/cpu/stats_sample.cpp
  kernels/cpu/stats_scan.cpp
  kernels/cpu/sweep.cpp
  kernels/cpu/transpose.cpp
  runtime/host_memory.cpp
  runtime/threads.cpp)
add_library(stepform::stepform ALIAS stepform)
target_compile_features(stepform INTERFACE cxx_std_17)
target_include_directories(stepform PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_definitions(stepform PRIVATE STEPFORM_VERSION="${PROJECT_VERSION}")
target_link_libraries(stepform PRIVATE "$<BUILD_INTERFACE:stepform_internal>" Threads::Threads)
# The pool's threads outlive every call, so the library must not be unloaded under them.
target_link_options(stepform PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  stepform_precompile(stepform <immintrin.h>)
else()
  stepform_precompile(stepform)
endif()

stepform_add_cuda(stepform
  kernels/cuda/add_products.cu
  kernels/cuda/affine.cu
  kernels/cuda/affine_parts.cu
  kernels/cuda/bins.cu
  kernels/cuda/convert_rotation.cu
  kernels/cuda/find_bins.cu
  kernels/cuda/gather_chunks.cu
  kernels/cuda/gather_dense_chunks.cu
  kernels/cuda/gather_parts.cu
  kernels/cuda/hold_last.cu
  kernels/cuda/make_table.cu
  kernels/cuda/mix_chunks.cu
  kernels/cuda/stats_fused.cu
  kernels/cuda/stats_passes.cu
  kernels/cuda/stats_select.cu
  runtime/device_guard.cu
  runtime/gpu.cu
  runtime/gpu_memory.cu)

if(STEPFORM_ARROW_INCLUDE_DIR)
  target_sources(stepform PRIVATE
    host/reader/agreement.cpp
  host/reader/arrow/column.cpp
    host/reader/arrow/column_group.cpp
    host/reader/arrow/counter.cpp
    host/reader/arrow/episode_numbers.cpp
    host/reader/arrow/hidden_episodes.cpp
    host/reader/arrow/reader.cpp
    host/reader/arrow/tensor_order.cpp
    host/reader/arrow/text_column.cpp
    host/reader/arrow/time_column.cpp
    host/reader/arrow/track_reader.cpp
    host/reader/arrow/value_type.cpp)
  target_include_directories(stepform SYSTEM PRIVATE "${STEPFORM_ARROW_INCLUDE_DIR}")
endif()

stepform_compile_together(stepform "^host/" COLD "^host/(cli|doctor|formats|jobs|layout)/")

# Optimizing instrumented code takes minutes, which the tests win back only in the kernels' loops.
# Three of the kernels have so many instances that they do not either.
if(STEPFORM_SANITIZE AND STEPFORM_TESTS)
  target_compile_options(stepform PRIVATE -Og)
  get_target_property(kernel_sources stepform SOURCES)
  list(FILTER kernel_sources INCLUDE REGEX "^kernels/")
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -O1)
  set_source_files_properties(
    kernels/cpu/affine.cpp kernels/cpu/gather_chunks.cpp kernels/cpu/gather_vectors.cpp
    PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
endif()

if(STEPFORM_AVX512 STREQUAL "EMULATED")
  # Those that call `with_widest_simd`. Any other would stop at its first real instruction.
  set_source_files_properties(
    kernels/cpu/affine.cpp kernels/cpu/isa.cpp kernels/cpu/keys.cpp kernels/cpu/sweep.cpp
    PROPERTIES COMPILE_DEFINITIONS STEPFORM_EMULATED_AVX512 SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-O1;-w;-march=haswell;-include;${PROJECT_SOURCE_DIR}/tests/emulated_avx512.hpp")
elseif(NOT STEPFORM_AVX512)
  target_compile_definitions(stepform PRIVATE STEPFORM_NO_AVX512)
endif()

if(STEPFORM_JSON OR STEPFORM_IO)
  add_subdirectory(host/io)
endif()
if(STEPFORM_PYTHON)
  add_subdirectory(bindings/python)
endif()
if(STEPFORM_TORCH)
  add_subdirectory(bindings/torch)
endif()
if(STEPFORM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(STEPFORM_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(STEPFORM_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(STEPFORM_TUNING_TRIALS)
  include(Tuning)
endif()
if(NOT SKBUILD AND NOT STEPFORM_CUDA STREQUAL "HARNESS")
  include(Install)
endif()
