# Defines `stepform_precompile(target headers...)`. Most of the project's files are small, and the
# compiler would spend half of their time on the same standard headers.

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
