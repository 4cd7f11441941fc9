"""From fatbins to the records that verdicts are made of, unpacking as little as will do."""

from collections.abc import Iterator, Sequence

from kbuild.binary.cubin import Cubin
from kbuild.binary.fatbin import Fatbin, FatbinEntry
from kbuild.binary.limits import Malformed
from kbuild.binary.ptx import ptx_kernels
from kbuild.binary.unpacking import Unpacker
from kbuild.targets.gpu_code import Container, Image
from kbuild.targets.releases import dotted, first_cuda_for_ptx, undotted

_CHEAP_BYTES = 16 * 1024  # a link stub takes one or two kilobytes


def describe_containers(fatbins: Sequence[Fatbin], unpack: Unpacker) -> list[Container]:
    """One record for each fatbin, in order."""
    alike: dict[object, list[int]] = {}
    for index, fatbin in enumerate(fatbins):
        alike.setdefault((_images(fatbin), fatbin.linkage), []).append(index)
    described: dict[int, Container] = {}
    for indices in alike.values():
        indices.sort(key=lambda index: _largest_size(fatbins[index]))
        smallest_first = [fatbins[index] for index in indices]
        try:
            containers = list(_describe_alike(smallest_first, unpack))
        except Malformed:
            if smallest_first[0].linkage != "embedded":
                raise
            # Ordinary data may be kept in any way, and the headers still say where it would run.
            containers = [Container(_images(one), linkage="embedded") for one in smallest_first]
        described.update(zip(indices, containers, strict=True))
    return [described[index] for index in range(len(fatbins))]


def kernel_names_in(entry: FatbinEntry, unpack: Unpacker) -> list[str]:
    if entry.image.kind == "ptx":
        return list(ptx_kernels(unpack(entry)))
    return list(Cubin(unpack(entry)).kernel_names().values())


def _describe_alike(smallest_first: Sequence[Fatbin], unpack: Unpacker) -> Iterator[Container]:
    """Containers with equal images share their verdict and, it is assumed, their compiler.

    So once one of them is known to have kernels, the large ones that follow need no reading.
    """
    first = smallest_first[0]
    images, toolkit = _images(first), _toolkit(first, unpack)
    found_kernels = False
    for fatbin in smallest_first:
        unread = found_kernels and _largest_size(fatbin) > _CHEAP_BYTES
        has_kernels = unread or _has_kernels(fatbin, unpack)
        found_kernels |= has_kernels
        yield Container(images, toolkit, has_kernels, fatbin.linkage)


def _images(fatbin: Fatbin) -> tuple[Image, ...]:
    return tuple(entry.image for entry in fatbin.entries)


def _largest_size(fatbin: Fatbin) -> int:
    return max((entry.size for entry in fatbin.entries), default=0)


def _has_kernels(fatbin: Fatbin, unpack: Unpacker) -> bool:
    # A kernel may be compiled for some architectures only, so "none" takes reading them all.
    cubins = [entry for entry in fatbin.entries if entry.image.kind == "sass"]
    smallest_first = sorted(cubins or fatbin.entries, key=lambda entry: entry.size)
    return any(kernel_names_in(entry, unpack) for entry in smallest_first)


def _toolkit(fatbin: Fatbin, unpack: Unpacker) -> str | None:
    cubins = [entry for entry in fatbin.entries if entry.image.kind == "sass"]
    if cubins and (version := Cubin(unpack(min(cubins, key=lambda entry: entry.size))).toolkit):
        return dotted(version)
    isas = [undotted(image.ptx_version) for image in _images(fatbin) if image.ptx_version]
    return dotted(first_cuda_for_ptx(max(isas))) if isas else None
