"""The pkg-config file through which C, C++ and Rust programs link a bundle."""

from collections.abc import Sequence

from kbuild.trust.statement import Product

_TEMPLATE = """\
prefix=${{pcfiledir}}
libdir=${{prefix}}
includedir=${{prefix}}/include

Name: {name}
Description: CUDA kernels built by kbuild
Version: {version}
Cflags: -I${{includedir}}
Libs: {flags}
"""


def pkg_config_file(product: Product, cuda_folders: Sequence[str] = ()) -> bytes:
    """`cuda_folders` are where the units' CUDA libraries lie, seen from the bundle."""
    run_path = ":".join(["${libdir}", *(f"${{libdir}}/{folder}" for folder in cuda_folders)])
    flags = [
        # A unit is linked with `-z defs`, so what it leaves undefined is in the CUDA libraries
        # that it names. Allowing that lets a program link on a machine that does not have them.
        # Only the older kind of run path also serves the libraries that a library needs.
        "-Wl,--allow-shlib-undefined" + (",--disable-new-dtags" if cuda_folders else ""),
        "-L${libdir}",
        # -Wl would split a folder's name at its commas.
        f"--for-linker=-rpath={run_path}",
        *(f"-l{unit}" for unit in product.units),
    ]
    text = _TEMPLATE.format(name=product.name, version=product.version, flags=" ".join(flags))
    return text.encode()
