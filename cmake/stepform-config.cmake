include("${CMAKE_CURRENT_LIST_DIR}/stepform-targets.cmake")

foreach(stepform_component IN LISTS stepform_FIND_COMPONENTS)
  if(TARGET stepform::${stepform_component})
    set(stepform_${stepform_component}_FOUND TRUE)
  elseif(stepform_FIND_REQUIRED_${stepform_component})
    string(TOUPPER "${stepform_component}" stepform_option)
    set(stepform_FOUND FALSE)
    set(stepform_NOT_FOUND_MESSAGE
        "stepform was built without '${stepform_component}': configure it with -DSTEPFORM_${stepform_option}=ON")
  endif()
endforeach()
