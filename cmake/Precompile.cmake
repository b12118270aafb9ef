# Most of the project's files are small, and the compiler would spend most of their time on the same
# standard headers and templates. These two functions spare it that.

# Precompiles the target's own `headers`, if any, and the standard ones that most files come to.
function(stepform_precompile target)
  # A compiler cache saves more, and by default it keeps nothing that uses a precompiled header.
  if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache")
    return()
  endif()
  target_precompile_headers(${target} PRIVATE ${ARGN}
    <algorithm> <array> <atomic> <bit> <cmath> <cstring> <functional> <map> <memory> <mutex>
    <numeric> <optional> <span> <stdexcept> <string> <vector>)
endfunction()

# Compiles as one file, folder by folder, those of the target's sources that match `pattern`. Their
# private names must therefore differ. A compiler cache does better with single files.
# Those that also match COLD do no work for each value. They are optimized for size, or under a
# sanitizer not at all, which halves their time to compile.
function(stepform_compile_together target pattern)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" COLD "")
  if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache")
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included source file for a header, and then warns of its private types.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "${pattern}")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    if(arg_COLD AND source MATCHES "${arg_COLD}")
      string(APPEND group _cold)
      set(unit "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${group}_cxx.cxx")
      set_source_files_properties("${unit}" PROPERTIES SKIP_PRECOMPILE_HEADERS ON
        COMPILE_OPTIONS "$<$<CONFIG:Release>:-Os>;$<$<CONFIG:Sanitize>:-O0>")
    endif()
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
