cmake_minimum_required(VERSION 3.18)
project(nearproof LANGUAGES CXX)

add_subdirectory(pipeline/native)

# The engine names the sources that it was made from, so that a stale one is never sent to an image.
# sandbox/images/prebuilt.py computes the same stamp.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
    pipeline/native/CMakeLists.txt pipeline/native/*.cpp pipeline/native/*.h)
  list(FILTER sources EXCLUDE REGEX "/\\.")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  set(listing "")
  foreach(name IN LISTS sources)
    file(SHA256 ${PROJECT_SOURCE_DIR}/${name} digest)
    string(APPEND listing "${digest} ${name}\n")
  endforeach()
  string(SHA256 digest "${listing}")
  file(CONFIGURE OUTPUT stamp.cpp CONTENT [=[
extern "C" [[gnu::visibility("default")]] const char nearproof_stamp[] = "nearproof sources @digest@";
]=])
  target_sources(_native PRIVATE ${PROJECT_BINARY_DIR}/stamp.cpp)
endif()

# A wheel carries the tasks, and all it takes to build the image without a checkout.
if(SKBUILD_STATE STREQUAL "wheel")
  set(bundle nearproof/_project)
  install(FILES CMakeLists.txt Dockerfile DESTINATION ${bundle})
  install(FILES requirements/build.txt requirements/runtime.txt DESTINATION ${bundle}/requirements)
  install(DIRECTORY pipeline/native DESTINATION ${bundle}/pipeline)
  install(DIRECTORY tasks DESTINATION ${bundle} PATTERN __pycache__ EXCLUDE)
endif()
