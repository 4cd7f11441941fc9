# kbuild.calls._checked: checks a declared call's arguments, and calls the export. Stand-alone wheels
# carry a copy, so it keeps to Python's stable ABI.
Python_add_library(_checked MODULE
  arguments.cpp
  cuda_runtime.cpp
  formula.cpp
  invocation.cpp
  module.cpp
  producer.cpp
  python.cpp
  scalar.cpp
  table.cpp
  view.cpp
)
set_target_properties(_checked PROPERTIES
  SUFFIX .abi3.so CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(_checked PRIVATE Py_LIMITED_API=0x030B0000)
target_compile_features(_checked PRIVATE cxx_std_17)
target_compile_options(_checked PRIVATE -Wall -Wextra $<$<CONFIG:Release>:-O2>)
target_include_directories(_checked PRIVATE ../engine)
target_include_directories(_checked SYSTEM PRIVATE "${tvm_ffi}/include")

install(TARGETS _checked LIBRARY DESTINATION kbuild/calls)
