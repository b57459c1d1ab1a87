cmake_minimum_required(VERSION 3.18)
project(nearproof LANGUAGES CXX)

add_subdirectory(pipeline/native)

# A wheel carries the tasks, and all it takes to build the image without a checkout.
if(SKBUILD_STATE STREQUAL "wheel")
  set(bundle nearproof/_project)
  install(FILES CMakeLists.txt Dockerfile DESTINATION ${bundle})
  install(FILES requirements/build.txt requirements/runtime.txt DESTINATION ${bundle}/requirements)
  install(DIRECTORY pipeline/native DESTINATION ${bundle}/pipeline)
  install(DIRECTORY tasks DESTINATION ${bundle} PATTERN __pycache__ EXCLUDE)
endif()
