# The project that compiles and links units. The builder copies it into a fresh work folder, beside
# a jobs.cmake that calls the functions below. Every argument of theirs is a plain name; the
# builder passes all flags, so that its digests cover them.
cmake_minimum_required(VERSION 3.25)

set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
# CMake links a program to identify nvcc, from CMakeFiles/<version>/CompilerIdCUDA, and nvcc looks
# in a lib64/ that wheels and distributions lack. The builder has judged the host compiler already.
set(CMAKE_CUDA_FLAGS -allow-unsupported-compiler)
foreach(folder lib lib/x86_64-linux-gnu lib/aarch64-linux-gnu)
  string(APPEND CMAKE_CUDA_FLAGS " -L../../../toolkit/${folder}")
endforeach()
# No trial build: the real one follows, and reports a broken compiler as well.
set(CMAKE_CXX_COMPILER_FORCED ON)
set(CMAKE_CUDA_COMPILER_FORCED ON)
project(kbuild_units LANGUAGES ${KBUILD_LANGUAGES})

set(CMAKE_CUDA_FLAGS "")
set(CMAKE_SKIP_RPATH ON)
set(CMAKE_SUPPRESS_REGENERATION ON)
# With no default known, CMake adds no -std of its own.
set(CMAKE_CXX_STANDARD_DEFAULT "")
set(CMAKE_CUDA_STANDARD_DEFAULT "")
# The builder asks the tools what they read, and decides what runs.
set(CMAKE_DEPFILE_FLAGS_CXX "")
set(CMAKE_DEPFILE_FLAGS_CUDA "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

function(kbuild_object target language source flags launched)
  add_library(${target} OBJECT ${source})
  set_source_files_properties(${source} PROPERTIES LANGUAGE ${language} COMPILE_FLAGS "${flags}")
  if(launched)
    set_target_properties(${target} PROPERTIES ${language}_COMPILER_LAUNCHER "${KBUILD_LAUNCHER}")
  endif()
endfunction()

# The builder puts the inputs of these two in place, whether they are new or from the cache.
function(kbuild_device_step target)
  set(output CMakeFiles/${target}.dir/output.o)
  add_custom_command(OUTPUT ${output} COMMENT "Making ${output}" VERBATIM
    COMMAND cuda/bin/nvcc -ccbin "${CMAKE_CXX_COMPILER}" ${ARGN} -o ${output})
  add_custom_target(${target} DEPENDS ${output})
endfunction()

function(kbuild_unit target file objects flags libraries)
  list(TRANSFORM objects PREPEND "${CMAKE_SOURCE_DIR}/")
  set_source_files_properties(${objects} PROPERTIES GENERATED ON EXTERNAL_OBJECT ON)
  add_library(${target} SHARED ${objects})
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${file} LINKER_LANGUAGE CXX LINK_FLAGS "${flags}")
  target_link_libraries(${target} PRIVATE "${libraries}")
endfunction()

include(jobs.cmake)
