find_package(nlohmann_json 3.9 REQUIRED)

add_library(stepform_json SHARED json_file.cpp recipe_file.cpp stats_file.cpp tokenizer_files.cpp)
add_library(stepform::json ALIAS stepform_json)
set_target_properties(stepform_json PROPERTIES EXPORT_NAME json)
set_target_properties(stepform_json PROPERTIES UNITY_BUILD ON)  # nlohmann-json is slow to compile.
target_link_libraries(stepform_json
  PUBLIC stepform
  PRIVATE "$<BUILD_INTERFACE:stepform_internal>" "$<BUILD_INTERFACE:nlohmann_json::nlohmann_json>")

if(NOT STEPFORM_IO)
  return()
endif()

add_library(stepform_io SHARED json_file.cpp parquet.cpp)
add_library(stepform::io ALIAS stepform_io)
set_target_properties(stepform_io PROPERTIES EXPORT_NAME io INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(stepform_io
  PUBLIC stepform_json
  PRIVATE "$<BUILD_INTERFACE:stepform_internal>" nlohmann_json::nlohmann_json)

find_package(Parquet QUIET)
if(NOT Parquet_FOUND)
  # pyarrow ships Arrow's libraries and their headers, but nothing for CMake.
  file(GLOB arrow_libraries "${pyarrow_dir}/libparquet.so.*" "${pyarrow_dir}/libarrow.so.*")
  if(NOT arrow_libraries)
    message(FATAL_ERROR "stepform::io needs Arrow's Parquet library: install it, or pyarrow")
  endif()
  target_include_directories(stepform_io SYSTEM PRIVATE "${pyarrow_dir}/include")
  target_link_libraries(stepform_io PRIVATE ${arrow_libraries})
  # CMake adds no folder inside the source tree by itself, and .venv is there.
  set_property(TARGET stepform_io APPEND PROPERTY INSTALL_RPATH "${pyarrow_dir}")
  return()
endif()
target_link_libraries(stepform_io PRIVATE Parquet::parquet_shared)

# conda-forge's Arrow needs the newer libstdc++ beside it. A program loads only one, the first it
# finds, so whatever links this library must look there too.
get_target_property(parquet_library Parquet::parquet_shared LOCATION)
cmake_path(GET parquet_library PARENT_PATH parquet_dir)
if(EXISTS "${parquet_dir}/libstdc++.so.6" AND NOT parquet_dir IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  target_link_options(stepform_io PUBLIC "LINKER:-rpath,${parquet_dir}")
  target_link_libraries(stepform_io PUBLIC "${parquet_dir}/libstdc++.so.6")
endif()
