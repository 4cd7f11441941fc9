# Stand-alone wheels carry a copy of this code, so it keeps to Python's stable ABI.

# DLPack's header comes with apache-tvm-ffi, which is found without the cost of importing it.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations, end='')"
  OUTPUT_VARIABLE tvm_ffi COMMAND_ERROR_IS_FATAL ANY)

# DLPack's producers, streams and the current GPU. kbuild._native shares it.
add_library(frameworks OBJECT cuda_runtime.cpp objects.cpp producer.cpp)
target_include_directories(frameworks PUBLIC . ../engine)
target_include_directories(frameworks SYSTEM PUBLIC "${tvm_ffi}/include")
target_link_libraries(frameworks PUBLIC Python::Module)

# kbuild.calls._checked: checks a declared call's arguments, and calls the export.
Python_add_library(_checked MODULE
  arguments.cpp
  formula.cpp
  invocation.cpp
  module.cpp
  scalar.cpp
  table.cpp
  view.cpp
)
target_link_libraries(_checked PRIVATE frameworks)
set_target_properties(_checked PROPERTIES SUFFIX .abi3.so)
# Hidden visibility leaves libstdc++'s templates exported, and every project's wheel carries this file.
target_link_options(_checked PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

foreach(target frameworks _checked)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030B0000)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<CONFIG:Release>:-O2>)
endforeach()

install(TARGETS _checked LIBRARY DESTINATION kbuild/calls)
