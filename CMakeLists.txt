# The kbuild wheel: the loader module, and the built-in recipe with its sources. The build backend
# adds the bundle, whose units the builder compiles through csrc/engine/CMakeLists.txt.
cmake_minimum_required(VERSION 3.25)
project(kbuild LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
add_subdirectory(csrc/calls)
add_subdirectory(csrc/loader)
add_subdirectory(csrc/llm/operations)
add_subdirectory(csrc/gpu)

set(CMAKE_INSTALL_MESSAGE NEVER)
# An editable install reads these from the checkout.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY manifests csrc DESTINATION kbuild/_share
    PATTERN calls EXCLUDE PATTERN gpu EXCLUDE PATTERN loader EXCLUDE PATTERN operations EXCLUDE)
  install(FILES LICENSE DESTINATION kbuild/_share)
endif()
