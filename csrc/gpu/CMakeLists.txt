# The virtual GPU: one engine, and two empty libraries that lend it the names of NVIDIA's.
cmake_minimum_required(VERSION 3.25)
project(kbuild_gpu LANGUAGES CXX)
include(CheckLinkerFlag)
find_package(Threads REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of each file's compile would go to the standard headers.
option(KBUILD_GPU_UNITY "Compile each part of the virtual GPU as one file" ON)
set(CMAKE_UNITY_BUILD ${KBUILD_GPU_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
include_directories(. ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fno-strict-aliasing)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-mpopcnt)  # which NumPy needs too
endif()

# Every install compiles all this, so only what runs for each instruction is optimised hard.
function(add_part name optimisation)
  list(TRANSFORM ARGN APPEND .cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(gpu_${name} OBJECT ${sources})
  target_compile_options(gpu_${name} PRIVATE ${optimisation} $<$<CONFIG:Debug>:-O0>)
  target_link_libraries(kbuild_gpu PRIVATE gpu_${name})
endfunction()

function(add_vector_part name)
  add_part(${name} "${ARGN}" vector/accesses vector/arithmetic vector/copies
    vector/half_products vector/tensor_cores vector/transfers vector/unit)
  target_compile_definitions(gpu_${name} PRIVATE VECTORS=${name})
endfunction()

add_library(kbuild_gpu SHARED)
add_part(front -O1 base/* ptx/* decode/*)
add_part(host -Og host/* api/* vector/choice)
add_part(machine -O2 checks/* machine/* memory/* operations/*)
add_part(scalar "-O2;-frounding-math" scalar/*)
# From the narrowest: of an inline function that several have, the linker keeps the first.
add_vector_part(baseline -O2)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_vector_part(avx2 -O3 -mavx2 -mfma -mf16c -mbmi -mbmi2)
  add_vector_part(avx512 -O3 -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c -mbmi -mbmi2)
endif()

# Each of CUDA's functions that api/ does not define reports itself as unsupported.
file(READ api/names.txt names)
string(REGEX REPLACE "#[^\n]*" "" names "${names}")
string(REGEX REPLACE "([A-Za-z0-9_]+)" "UNSUPPORTED(\\1)" names "${names}")
file(CONFIGURE OUTPUT unsupported_names.inc CONTENT "${names}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS api/names.txt)
set_source_files_properties(api/unsupported.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

set(version_script LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
target_link_libraries(kbuild_gpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(kbuild_gpu PRIVATE ${version_script} LINKER:-Bsymbolic LINKER:-z,defs)
# It is loaded first into every process, and must not choose that process's C++ library.
check_linker_flag(CXX -static-libstdc++ has_static_library)
if(has_static_library)
  target_link_options(kbuild_gpu PRIVATE -static-libstdc++)
endif()

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(soname libcudart.so.13 libcuda.so.1)
  string(REGEX MATCH "cuda[a-z]*" name ${soname})
  add_library(kbuild_${name} MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(kbuild_${name} PRIVATE -Wl,--no-as-needed kbuild_gpu -Wl,--as-needed)
  target_link_options(kbuild_${name} PRIVATE LINKER:-soname,${soname} ${version_script})
  set_target_properties(kbuild_${name} PROPERTIES INSTALL_RPATH $ORIGIN)
endforeach()

install(TARGETS kbuild_gpu kbuild_cudart kbuild_cuda LIBRARY DESTINATION kbuild/checker)
