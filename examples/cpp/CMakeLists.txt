cmake_minimum_required(VERSION 3.25)
project(stepform_examples LANGUAGES CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(stepform REQUIRED COMPONENTS json io)

add_executable(unnormalize unnormalize.cpp)
target_link_libraries(unnormalize PRIVATE stepform::json)

add_executable(serve_recipe serve_recipe.cpp)
target_link_libraries(serve_recipe PRIVATE stepform::json)

add_executable(dataset_stats dataset_stats.cpp)
target_link_libraries(dataset_stats PRIVATE stepform::io)

add_executable(replay_episode replay_episode.cpp)
target_link_libraries(replay_episode PRIVATE stepform::io)

# TORCH_ROOT is an unpacked LibTorch, or the folder of the Python package.
if(TORCH_ROOT)
  add_executable(run_torchscript run_torchscript.cpp)
  target_compile_features(run_torchscript PRIVATE cxx_std_20)
  target_include_directories(run_torchscript SYSTEM PRIVATE "${TORCH_ROOT}/include")
  target_link_directories(run_torchscript PRIVATE "${TORCH_ROOT}/lib")
  target_link_libraries(run_torchscript PRIVATE torch_cpu c10 ${CMAKE_DL_LIBS})
endif()
