set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Threads REQUIRED)

add_library(engine OBJECT
  answers.cpp build.cpp cells.cpp crew.cpp edits.cpp flat.cpp geometry.cpp join.cpp joined_rows.cpp
  kmeans.cpp originals.cpp postings.cpp projection.cpp queries.cpp raw_rows.cpp rerank.cpp
  router.cpp search.cpp shortlists.cpp sweep.cpp tagged_search.cpp team.cpp visits.cpp
  kernels/choice.cpp)
# As one translation unit, these compile in a third of the time.
set_target_properties(engine PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
# A fused multiply-add rounds differently, and all kernels must agree bit for bit.
target_compile_options(engine PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-psabi)
target_link_libraries(engine PUBLIC Threads::Threads)

# Only a kernel's own file may use its instructions: the rest must run on any CPU.
function(add_kernel name)
  target_sources(engine PRIVATE kernels/${name}.cpp)
  set_source_files_properties(kernels/${name}.cpp PROPERTIES
    COMPILE_OPTIONS "${ARGN}" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

add_kernel(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mf16c -mpopcnt -mtune=skylake)
  add_kernel(avx2 ${avx2})
  set(avx512 ${avx2} -mavx512bw -mavx512dq -mavx512vl)
  add_kernel(avx512 ${avx512})
  add_kernel(vnni ${avx512} -mavx512vnni)
  add_kernel(amx ${avx512} -mavx512vnni -mamx-tile -mamx-int8)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernel(neon -march=armv8.2-a+dotprod)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# As one translation unit, nanobind's library and our bindings compile in half the time.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# The portable wheel has its own C++ runtime, so it shares no state with other nanobind modules.
nanobind_add_module(_native STABLE_ABI NB_DOMAIN nearproof bindings/module.cpp
  bindings/build.cpp bindings/edits.cpp bindings/filters.cpp bindings/graph.cpp)
target_link_libraries(_native PRIVATE engine)
install(TARGETS _native LIBRARY DESTINATION nearproof/index)
