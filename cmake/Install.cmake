# `cmake --install`, for `find_package(stepform)`. The wheel has its own rules, in bindings/.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(targets stepform)
foreach(component json io torch)
  if(TARGET stepform_${component})
    list(APPEND targets stepform_${component})
  endif()
endforeach()
install(TARGETS ${targets} EXPORT stepform INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/ TYPE INCLUDE)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/stepform")
install(EXPORT stepform NAMESPACE stepform:: FILE stepform-targets.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(stepform-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/stepform-config.cmake "${PROJECT_BINARY_DIR}/stepform-config-version.cmake"
        DESTINATION "${package_dir}")
