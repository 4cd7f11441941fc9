# kbuild._native: links a verified bundle, and checks tensors on their way to its exports.
pybind11_add_module(_native NO_EXTRAS
  call.cpp
  errors.cpp
  export.cpp
  linked_bundle.cpp
  module.cpp
  tensor.cpp
)
# As one file, since most of each file's compile would go to pybind11's headers.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(_native PRIVATE cxx_std_17)
target_compile_options(_native PRIVATE -Wall -Wextra $<$<CONFIG:Release>:-O2>)
target_include_directories(_native PRIVATE .)
target_link_libraries(_native PRIVATE frameworks ${CMAKE_DL_LIBS})

install(TARGETS _native LIBRARY DESTINATION kbuild)
