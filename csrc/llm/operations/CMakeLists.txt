# The built-in units' operations on tensors, as a part of kbuild._native.
target_sources(_native PRIVATE
  attention.cpp
  classic.cpp
  experts.cpp
  linear.cpp
  operations.cpp
  typed_functions.cpp
  weight.cpp
)
target_include_directories(_native PRIVATE ../include ../units)
