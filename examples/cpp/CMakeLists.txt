cmake_minimum_required(VERSION 3.18)
project(saxpy_program LANGUAGES CXX)

# The bundle of ../saxpy. Its target brings the header, the unit and the CUDA runtime.
find_package(demo 1.0 CONFIG REQUIRED)

add_executable(saxpy main.cpp)
target_link_libraries(saxpy PRIVATE demo::saxpy)
