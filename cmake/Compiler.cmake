# Language settings, and the `stepform_internal` target that carries the project's own flags.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Programs and libraries share one folder, which can be carried to another machine.
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endif()
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")

add_library(stepform_internal INTERFACE)
target_include_directories(stepform_internal INTERFACE "${PROJECT_SOURCE_DIR}")

# Contraction is off so that only the explicit std::fma calls fuse, on every compiler and processor.
set(cxx_flags -Wall -Wextra -Wno-unknown-pragmas -fopenmp-simd -ffp-contract=off -fno-math-errno
              -fno-trapping-math)
if(STEPFORM_STRICT)
  list(APPEND cxx_flags -Werror)
endif()
target_compile_options(stepform_internal INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>")

if(STEPFORM_SANITIZE)
  add_compile_options(-fsanitize=${STEPFORM_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${STEPFORM_SANITIZE})
endif()
