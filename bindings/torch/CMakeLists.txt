# It needs no Torch to build: shim.hpp says why.
add_library(stepform_torch SHARED library.cpp ops.cpp shim.cpp tensors.cpp)
set_target_properties(stepform_torch PROPERTIES EXPORT_NAME torch)
target_link_libraries(stepform_torch
  PRIVATE stepform "$<BUILD_INTERFACE:stepform_internal>" ${CMAKE_DL_LIBS})

install(TARGETS stepform_torch LIBRARY DESTINATION stepform COMPONENT python EXCLUDE_FROM_ALL)
