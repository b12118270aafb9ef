# Finds what the chosen parts need. Python, if there is one, says where its packages keep headers.

find_package(Threads REQUIRED)

if(STEPFORM_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
else()
  find_package(Python QUIET COMPONENTS Interpreter)
endif()

# Sets `variable` to the folder of an installed package, without importing it, or to nothing.
function(stepform_find_python_package variable package)
  set(folder "")
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

# The reader needs one header of Arrow's, and links nothing.
stepform_find_python_package(pyarrow_dir pyarrow)
find_path(STEPFORM_ARROW_INCLUDE_DIR arrow/c/abi.h HINTS "${pyarrow_dir}/include" NO_CACHE)
if(STEPFORM_ARROW_INCLUDE_DIR AND SKBUILD_STATE STREQUAL "wheel")
  # pip has pyarrow at a new path for each build, which would make a compiler cache miss.
  configure_file("${STEPFORM_ARROW_INCLUDE_DIR}/arrow/c/abi.h" include/arrow/c/abi.h COPYONLY)
  set(STEPFORM_ARROW_INCLUDE_DIR "${PROJECT_BINARY_DIR}/include")
elseif(NOT STEPFORM_ARROW_INCLUDE_DIR)
  if(STEPFORM_IO OR STEPFORM_PYTHON OR STEPFORM_TESTS)
    message(FATAL_ERROR "arrow/c/abi.h was not found: install pyarrow, or Arrow's headers")
  endif()
  message(STATUS "stepform: arrow/c/abi.h was not found, so EpisodeReader is left out")
endif()
