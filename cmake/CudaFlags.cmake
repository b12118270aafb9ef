# Gives nvcc's flags and its architectures. It also runs in script mode.

# Every GPU that a toolkit knows, since the machine that builds is often not the one that runs.
# Machine code for 80 also serves 86 and 89, and the PTX serves whatever has no machine code. A
# Jetson needs its own: 87 is Orin, and 110 is Thor.
function(stepform_gpus_known_to version variable)
  set(gpus 75-real 80 87-real 90-real)
  if(version VERSION_GREATER_EQUAL 12.8)
    list(APPEND gpus 100-real 120-real)
  endif()
  if(version VERSION_GREATER_EQUAL 13.0)
    list(INSERT gpus -1 110-real)
  endif()
  set(${variable} "${gpus}" PARENT_SCOPE)
endfunction()

function(stepform_cuda_flags variable)
  # As on the CPU, only the explicit std::fma calls may fuse, or the back ends would round apart.
  set(flags --threads=0 --fmad=false)
  # A spill is slow but right. Another toolkit or architecture may spill, and must still install.
  if(STEPFORM_STRICT)
    list(APPEND flags --Werror=all-warnings
      -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
  endif()
  set(${variable} "${flags}" PARENT_SCOPE)
endfunction()
