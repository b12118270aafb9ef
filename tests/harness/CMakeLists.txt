add_library(stepform_harness SHARED grid.cpp runtime.cpp)
target_include_directories(stepform_harness PUBLIC include)
target_link_libraries(stepform_harness PRIVATE stepform_internal Threads::Threads)

set_source_files_properties(grid.cpp PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-O2")
if(STEPFORM_SANITIZE MATCHES "thread")
  target_compile_definitions(stepform_harness PRIVATE HARNESS_THREAD_SANITIZER)
elseif(STEPFORM_SANITIZE MATCHES "address")
  target_compile_definitions(stepform_harness PRIVATE HARNESS_ADDRESS_SANITIZER)
endif()

# It has the hooks of an instrumented library, so it is not instrumented itself.
add_executable(stepform_traffic EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/bench/traffic.cpp")
target_compile_options(stepform_traffic PRIVATE -fno-sanitize=all)
target_link_libraries(stepform_traffic PRIVATE stepform stepform_harness stepform_internal)
# Traffic is counted at the sizes that ship.
target_compile_definitions(stepform_harness INTERFACE
  $<$<NOT:$<CONFIG:Traffic>>:STEPFORM_HARNESS_SIZES>)
