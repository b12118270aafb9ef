# A robot's program, built against the installed library. tests/python/recipe/test_robot.py runs it.
cmake_minimum_required(VERSION 3.25)
project(stepform_robot LANGUAGES CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(stepform REQUIRED COMPONENTS json)

add_executable(robot robot.cpp)
target_link_libraries(robot PRIVATE stepform::json ${CMAKE_DL_LIBS})
set_target_properties(robot PROPERTIES ENABLE_EXPORTS ON)
