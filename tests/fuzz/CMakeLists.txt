# `make fuzz` compiles everything with -fsanitize=fuzzer-no-link, and builds these.
find_package(nlohmann_json 3.9 REQUIRED)

foreach(name arrow_reader fast_files fast_ids pickle_limits rlds_steps saved_engine shapes stats_file)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL main.cpp ${name}.cpp)
  target_compile_definitions(fuzz_${name} PRIVATE STEPFORM_FUZZ_TARGET=${name})
  target_include_directories(fuzz_${name} SYSTEM PRIVATE "${STEPFORM_ARROW_INCLUDE_DIR}")
  target_link_libraries(fuzz_${name} PRIVATE stepform stepform_internal)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_pickle_limits PRIVATE "${PROJECT_SOURCE_DIR}/bindings/python/native/pickle_limits.cpp")
target_sources(fuzz_rlds_steps PRIVATE "${PROJECT_SOURCE_DIR}/bindings/python/native/rlds_steps.cpp")
target_sources(fuzz_stats_file PRIVATE "${PROJECT_SOURCE_DIR}/host/io/stats_file.cpp")
target_link_libraries(fuzz_stats_file PRIVATE nlohmann_json::nlohmann_json)
