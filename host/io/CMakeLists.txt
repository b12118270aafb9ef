find_package(Parquet REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_library(stepform_io SHARED json_file.cpp parquet.cpp stats_file.cpp)
add_library(stepform::io ALIAS stepform_io)
set_target_properties(stepform_io PROPERTIES EXPORT_NAME io INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(stepform_io
  PUBLIC stepform
  PRIVATE "$<BUILD_INTERFACE:stepform_internal>" Parquet::parquet_shared nlohmann_json::nlohmann_json)

# conda-forge's Arrow needs the newer libstdc++ beside it. A program loads only one, the first it
# finds, so whatever links this library must look there too.
get_target_property(parquet_library Parquet::parquet_shared LOCATION)
cmake_path(GET parquet_library PARENT_PATH parquet_dir)
if(EXISTS "${parquet_dir}/libstdc++.so.6" AND NOT parquet_dir IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  target_link_options(stepform_io PUBLIC "LINKER:-rpath,${parquet_dir}")
  target_link_libraries(stepform_io PUBLIC "${parquet_dir}/libstdc++.so.6")
endif()
