"""The oldest manylinux tag that a bundle's libraries allow."""

import re
from collections.abc import Sequence

from kbuild.bundle.manifest import Manifest
from kbuild.bundle.wheels.cuda_wheels import is_of_the_driver, wheels_of

_FAMILIES = ("GLIBC", "GLIBCXX", "CXXABI", "GCC")

# The newest symbol version of each family that a tag allows. These are the facts of auditwheel's
# policy file, with which a test compares them. The CUDA runtime itself needs glibc 2.17.
POLICIES = {
    "x86_64": {
        "2_17": ("2.17", "3.4.19", "1.3.7", "4.8.0"),
        "2_24": ("2.24", "3.4.22", "1.3.10", "4.8.0"),
        "2_26": ("2.26", "3.4.22", "1.3.10", "4.8.0"),
        "2_27": ("2.27", "3.4.24", "1.3.11", "7.0.0"),
        "2_28": ("2.28", "3.4.24", "1.3.11", "7.0.0"),
        "2_31": ("2.31", "3.4.28", "1.3.12", "7.0.0"),
        "2_34": ("2.34", "3.4.29", "1.3.13", "7.0.0"),
        "2_35": ("2.35", "3.4.30", "1.3.13", "12.0.0"),
        "2_36": ("2.36", "3.4.30", "1.3.13", "12.0.0"),
        "2_38": ("2.38", "3.4.30", "1.3.13", "12.0.0"),
        "2_39": ("2.39", "3.4.33", "1.3.15", "14.0.0"),
        "2_40": ("2.40", "3.4.33", "1.3.15", "14.0.0"),
        "2_41": ("2.41", "3.4.33", "1.3.15", "14.0.0"),
    },
    "aarch64": {
        "2_17": ("2.18", "3.4.19", "1.3.7", "4.7.0"),
        "2_24": ("2.24", "3.4.22", "1.3.10", "4.7.0"),
        "2_26": ("2.26", "3.4.24", "1.3.11", "7.0.0"),
        "2_27": ("2.27", "3.4.24", "1.3.11", "7.0.0"),
        "2_28": ("2.28", "3.4.24", "1.3.11", "7.0.0"),
        "2_31": ("2.31", "3.4.28", "1.3.12", "7.0.0"),
        "2_34": ("2.34", "3.4.29", "1.3.13", "11.0"),
        "2_35": ("2.35", "3.4.30", "1.3.13", "11.0"),
        "2_36": ("2.36", "3.4.30", "1.3.13", "11.0"),
        "2_38": ("2.38", "3.4.30", "1.3.13", "11.0"),
        "2_39": ("2.39", "3.4.33", "1.3.15", "14.0.0"),
        "2_40": ("2.40", "3.4.33", "1.3.15", "14.0.0"),
        "2_41": ("2.41", "3.4.33", "1.3.15", "14.0.0"),
    },
}

_SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)\.so\.\d+|ld-linux.*")
# NVIDIA's libraries whose wheels kbuild does not know, and `--requires` names.
_OTHER_CUDA_LIBRARY = re.compile(r"lib(cublas|cufft|cusolver|cutensor|nccl|nv)\w*\.so[.\d]*")


def platform_tag(manifests: Sequence[Manifest]) -> str:
    """A plain `linux_` tag where no manylinux policy covers what the units need."""
    machine = manifests[0].machine
    needed = {library for manifest in manifests for library in manifest.needed}
    versions = {version for manifest in manifests for version in manifest.symbol_versions}
    if all(_SYSTEM_LIBRARY.fullmatch(name) or _is_nvidias(name) for name in needed):
        for policy, newest in POLICIES.get(machine, {}).items():
            ceilings = dict(zip(_FAMILIES, newest, strict=True))
            if all(_is_allowed(version, ceilings) for version in versions):
                return f"manylinux_{policy}_{machine}"
    return f"linux_{machine}"


def _is_nvidias(soname: str) -> bool:
    """These come with the driver or in wheels of their own: auditwheel's `--exclude`."""
    in_a_wheel = wheels_of(soname) or _OTHER_CUDA_LIBRARY.fullmatch(soname)
    return bool(in_a_wheel) or is_of_the_driver(soname)


def _is_allowed(symbol_version: str, ceilings: dict[str, str]) -> bool:
    family, _, version = symbol_version.replace("ABI_DT_RELR", "2.36").partition("_")
    if family not in ceilings:
        return True
    return bool(re.fullmatch(r"\d{1,6}(\.\d{1,6})*", version)) and (
        _numbers(version) <= _numbers(ceilings[family])
    )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
