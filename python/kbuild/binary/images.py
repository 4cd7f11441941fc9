"""What lies inside the GPU images of a library or a bare fatbin, unpacked one at a time.

`stored` is the file's size in the archive that it came from, and containers are counted as
`Library.each_container` has them.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from kbuild.binary.containers import kernel_names_in
from kbuild.binary.cubin import Cubin, Resources
from kbuild.binary.fatbin import FATBIN_MAGIC, Fatbin
from kbuild.binary.library import Buffer
from kbuild.binary.limits import blaming
from kbuild.binary.ptx import ptx_kernels, ptx_stubs
from kbuild.binary.search import find_gpu_code, read_bare_fatbins
from kbuild.binary.segments import read_host_file
from kbuild.binary.unpacking import Unpacker
from kbuild.targets.gpu_code import Image, Stub

# CUB puts an empty kernel into every file that includes it, to ask which PTX it was built for.
CUB_PROBE = re.compile(r"_ZN\w{0,200}3cub\w{0,200}11EmptyKernelIvE")


def iter_images(data: Buffer, name: str, kind: str | None = None) -> Iterator[tuple[Image, bytes]]:
    """Each image, or each of one kind, with its cubin or its PTX text (less the closing NULs)."""
    unpack = Unpacker(len(data))
    with blaming(name):
        for fatbin in launchable_fatbins(data):
            for entry in fatbin.entries:
                if kind in (None, entry.image.kind):
                    payload = bytes(unpack.whole(entry))
                    yield entry.image, payload.rstrip(b"\0") if entry.image.ptx_version else payload


def iter_kernels(
    data: Buffer, name: str, stored: int | None = None
) -> Iterator[tuple[Image, str, Resources]]:
    """Each kernel of each image, by its mangled name."""
    unpack = Unpacker(stored or len(data))
    with blaming(name):
        for fatbin in launchable_fatbins(data):
            for entry in fatbin.entries:
                read = ptx_kernels if entry.image.kind == "ptx" else _cubin_kernels
                for kernel, resources in read(unpack(entry)).items():
                    yield entry.image, kernel, resources


def kernel_names(
    data: Buffer, name: str, containers: Collection[int] | None = None, stored: int | None = None
) -> list[str]:
    """The sorted mangled names, from one image of each container, or of those at these indices."""
    names: set[str] = set()
    unpack = Unpacker(stored or len(data))
    with blaming(name):
        for index, fatbin in enumerate(_fatbins(data)):
            if fatbin.entries and (containers is None or index in containers):
                # The newest cubin: it has the most kernels, and is read faster than PTX.
                newest_first = reversed(fatbin.entries)
                entry = max(newest_first, key=lambda entry: entry.image.kind == "sass")
                names.update(kernel_names_in(entry, unpack))
    return sorted(names)


def stub_kernels(
    data: Buffer, name: str, taken: Sequence[Image | None], stored: int | None = None
) -> dict[str, Stub]:
    """The kernels that are empty or only trap, demangled, in one image of each container."""
    stubs: dict[str, Stub] = {}
    unpack = Unpacker(stored or len(data))
    with blaming(name):
        for fatbin, wanted in zip(_fatbins(data), taken, strict=True):
            for entry in fatbin.entries:
                if entry.image == wanted:
                    image = unpack(entry)
                    stubs |= ptx_stubs(image) if entry.image.kind == "ptx" else Cubin(image).stubs()
    stubs = {kernel: stub for kernel, stub in stubs.items() if not CUB_PROBE.match(kernel)}
    if not stubs:
        return {}
    from kbuild.binary.demangle import demangle  # which is slow to import, and seldom needed

    return dict(sorted((text, stubs[kernel]) for kernel, text in demangle(stubs).items()))


def _cubin_kernels(data: memoryview) -> dict[str, Resources]:
    return Cubin(data).kernels()


def _fatbins(data: Buffer) -> list[Fatbin]:
    view = memoryview(data)
    if view[:4] == FATBIN_MAGIC:
        return read_bare_fatbins(view)
    return find_gpu_code(read_host_file(view)).fatbins


def launchable_fatbins(data: Buffer) -> list[Fatbin]:
    """The fatbins, less the inputs of a device link, which would count each kernel twice."""
    fatbins = _fatbins(data)
    if any(fatbin.linkage == "linked" and fatbin.entries for fatbin in fatbins):
        return [fatbin for fatbin in fatbins if fatbin.linkage != "relocatable"]
    return fatbins
