"""The CMake package through which C and C++ projects link a bundle's units."""

import re
from collections.abc import Sequence

from kbuild.bundle.layout import cmake_names
from kbuild.bundle.manifest import Manifest
from kbuild.bundle.wheels.cuda_wheels import wheels_of
from kbuild.trust.statement import Product

# A product's names are text to CMake by their own rules. What a binary needs could be anything.
_PLAIN_SONAME = re.compile(r"lib[A-Za-z0-9_-]+\.so[.0-9]*")
_RELEASE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){0,3}(?![0-9!])")

_CONFIG = """\
# The units of {name} {version} as imported targets. kbuild writes this file.

# Further arguments are the SONAMEs of the CUDA libraries that the unit needs.
function(_kbuild_import_unit target soname)
  if(TARGET "${{target}}")
    return()
  endif()
  get_filename_component(bundle "${{CMAKE_CURRENT_LIST_DIR}}/.." ABSOLUTE)
  add_library("${{target}}" SHARED IMPORTED)
  set_target_properties("${{target}}" PROPERTIES
    IMPORTED_LOCATION "${{bundle}}/${{soname}}"
    IMPORTED_SONAME "${{soname}}"
    INTERFACE_INCLUDE_DIRECTORIES "${{bundle}}/include"
    # So that a program links on a machine without the driver or those libraries.
    INTERFACE_LINK_OPTIONS "LINKER:--allow-shlib-undefined")

  foreach(needed ${{ARGN}})
    set(found "KBUILD_${{needed}}")
    find_library("${{found}}" NAMES "${{needed}}"
      HINTS{hints} ${{CUDAToolkit_LIBRARY_DIR}} ${{CUDAToolkit_ROOT}}
        ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH ENV LD_LIBRARY_PATH
      PATHS /usr/local/cuda
      PATH_SUFFIXES lib64 lib
      DOC "The ${{needed}} that kbuild's units link")
    if("${{${{found}}}}" MATCHES "-NOTFOUND$")
      if(NOT {name}_FIND_QUIETLY)
        message(STATUS "${{target}} needs ${{needed}} at run time; set CUDAToolkit_ROOT to link it")
      endif()
      continue()
    endif()
    target_link_libraries("${{target}}" INTERFACE "${{${{found}}}}")
    # Only the older kind of run path also serves the libraries that a library needs.
    target_link_options("${{target}}" INTERFACE "LINKER:--disable-new-dtags")
    get_filename_component(headers "${{${{found}}}}/../../include" ABSOLUTE)
    if(EXISTS "${{headers}}/cuda_runtime_api.h")
      target_include_directories("${{target}}" INTERFACE "${{headers}}")
    endif()
  endforeach()
endfunction()

{units}

foreach(_kbuild_unit IN LISTS {name}_FIND_COMPONENTS)
  if(TARGET "{name}::${{_kbuild_unit}}")
    set("{name}_${{_kbuild_unit}}_FOUND" TRUE)
  elseif({name}_FIND_REQUIRED_${{_kbuild_unit}})
    set("{name}_FOUND" FALSE)
    set("{name}_NOT_FOUND_MESSAGE" "The bundle has no unit ${{_kbuild_unit}}.")
  endif()
endforeach()
"""

_VERSION = """\
# kbuild writes this file.
set(PACKAGE_VERSION "{version}")
"""

_COMPATIBLE = """
if(PACKAGE_FIND_VERSION_RANGE)
  if("{release}" VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION_MIN
     AND ("{release}" VERSION_LESS PACKAGE_FIND_VERSION_MAX
          OR ("{release}" VERSION_EQUAL PACKAGE_FIND_VERSION_MAX
              AND PACKAGE_FIND_VERSION_RANGE_MAX MATCHES "^INCLUDE$")))
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
  endif()
elseif(PACKAGE_FIND_VERSION_MAJOR EQUAL {major}
       AND "{release}" VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
"""

_EXACT = """\
if(PACKAGE_FIND_VERSION_COUNT AND "{release}" VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def cmake_package(
    product: Product, manifests: Sequence[Manifest], cuda_folders: Sequence[str] = ()
) -> dict[str, bytes]:
    """`cuda_folders` are where the units' CUDA libraries lie, seen from the bundle."""
    config = _CONFIG.format(
        name=product.name,
        version=product.version,
        hints="".join(f' "${{bundle}}/{folder}"' for folder in cuda_folders),
        units="\n".join(_import(product.name, manifest) for manifest in manifests),
    )
    texts = (config, _version_file(product.version))
    return dict(zip(cmake_names(product.name), map(str.encode, texts), strict=True))


def _import(bundle: str, manifest: Manifest) -> str:
    cuda = [name for name in manifest.needed if wheels_of(name) and _PLAIN_SONAME.fullmatch(name)]
    arguments = (f"{bundle}::{manifest.unit}", manifest.library, *cuda)
    return f"_kbuild_import_unit({' '.join(arguments)})"


def _version_file(version: str) -> str:
    """CMake compares only numbers. A version that starts with none meets no request for one."""
    text = _VERSION.format(version=version)
    if release := _RELEASE.match(version):
        text += _COMPATIBLE.format(release=release[0], major=int(release[0].partition(".")[0]))
        if release[0] == version:
            text += _EXACT.format(release=version)
    return text
