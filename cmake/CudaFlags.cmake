# Defines `stepform_cuda_flags(variable)`, which gives nvcc's flags. It also runs in script mode.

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
