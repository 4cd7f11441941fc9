"""The GPU code of a library. The fields are plain text and numbers, as manifests hold them."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from kbuild.targets.arch import Arch

ArchName = Annotated[str, msgspec.Meta(pattern=r"\Asm_[0-9]{1,10}[af]?\Z")]
VersionText = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,10}\.[0-9]{1,10}\Z")]
Compression = Literal["none", "lz4", "zstd"]
# `nvcc -rdc` leaves a relocatable container for each source file, and one linked from them all.
# Embedded code lies in ordinary data, and the library hands it to the driver itself.
Linkage = Literal["whole", "linked", "relocatable", "embedded"]
Stub = Literal["empty", "trap"]  # what is left of a kernel's body, as `#if __CUDA_ARCH__` leaves it


class Image(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Machine code (SASS) or PTX for one architecture."""

    kind: Literal["sass", "ptx"]
    arch: ArchName
    ptx_version: VersionText | None = None
    compression: Compression = "none"

    def __str__(self) -> str:
        return self.arch if self.kind == "sass" else self.arch.replace("sm_", "compute_")


class Container(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The images of one source file, among which the driver picks one."""

    images: tuple[Image, ...]
    toolkit: VersionText | None = None
    has_kernels: bool = True
    linkage: Linkage = "whole"
    count: int = 1  # how many containers of the library look like this


def merge_alike(containers: Iterable[Container]) -> tuple[Container, ...]:
    """Fold equal containers into one with a count, in the order in which they first appear."""
    counts = Counter(containers)
    return tuple(msgspec.structs.replace(one, count=one.count * n) for one, n in counts.items())


def distinct_images(containers: Iterable[Container]) -> tuple[Image, ...]:
    """SASS before PTX, and by architecture."""
    images = dict.fromkeys(image for each in containers for image in each.images)
    return tuple(sorted(images, key=lambda one: (one.kind == "ptx", Arch.from_name(one.arch))))
