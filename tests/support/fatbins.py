"""GPU code made without nvcc: real fatbin, cubin and PTX structure around token kernels.

link_library(path, container("sm_80", "compute_80", toolkit=(12, 9), ptx_version=(8, 8)))
"""

import struct
import subprocess

import lz4.block
import zstandard

_SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}
_COMPRESSORS = {
    "lz4": (0x2000, lambda data: lz4.block.compress(data, store_size=False)),
    "zstd": (0x8000, zstandard.compress),
}


def container(*images, kernels=("kernel",), toolkit=(13, 0), ptx_version=(9, 0), compression=None):
    """One fatbin. An image is named as in `sm_90a` for SASS and `compute_90` for PTX."""
    return wrap(
        *(
            entry(image, cubin(kernels, toolkit), compression=compression)
            if image.startswith("sm_")
            else entry(image, ptx(kernels, image, ptx_version), ptx_version, compression)
            for image in images
        )
    )


def wrap(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def entry(image, payload, version=(1, 8), compression=None, claimed_size=None):
    prefix, arch = image.split("_")
    kind = {"compute": 1, "sm": 2, "lto": 8}[prefix]
    flags, packed_size, size = 0x11 | _SUFFIX_FLAGS.get(arch[-1], 0), 0, 0
    if compression:
        flag, compress = _COMPRESSORS[compression]
        flags, size, payload = flags | flag, claimed_size or len(payload), compress(payload)
        packed_size = len(payload)
    payload += bytes(-len(payload) % 8)
    sizes = struct.pack("<HHIQII", kind, 0x101, 64, len(payload), packed_size, 0)
    target = struct.pack("<HHI8x", version[1], version[0], int(arch.rstrip("af")))
    return sizes + target + struct.pack("<Q8xQ", flags, size) + payload


def ptx(kernels, image, version):
    target = image.replace("compute_", "sm_")
    header = f".version {version[0]}.{version[1]}\n.target {target}\n.address_size 64\n"
    bodies = "".join(f".visible .entry {name}() {{ membar.gl; ret; }}\n" for name in kernels)
    return f"{header}{bodies}\0".encode()


def cubin(kernels, toolkit, arch=80):
    """In the ABI of CUDA 11 and 12, whose header names the toolkit."""
    names, symbols = b"\0.strtab\0.symtab\0", bytes(24)
    for kernel in kernels:
        symbols += struct.pack("<IBBH16x", len(names), 0x12, 0x10, 1)
        names += kernel.encode() + b"\0"
    section = struct.Struct("<II16xQQI12xQ")
    table = bytes(64) + section.pack(1, 3, 64, len(names), 0, 0)
    table += section.pack(9, 2, 64 + len(names), len(symbols), 1, 24)
    version, table_at = toolkit[0] * 10 + toolkit[1], 64 + len(names) + len(symbols)
    header = b"\x7fELF\x02\x01\x01\x33\x07".ljust(16, b"\0") + struct.pack(
        "<HHI16xQIH4xHHH", 2, 190, version, table_at, arch, 64, 64, 3, 1
    )
    return header + names + symbols + table


def data_statement(*blobs, section=".rodata"):
    """A C statement that puts these bytes into a section, one after the other."""
    text = "".join(f"\\\\{byte:o}" for byte in b"".join(blobs))
    start = f'.pushsection {section},\\"a\\"\\n.balign 8'
    return f'__asm__("{start}\\n.ascii \\"{text}\\"\\n.popsection");\n'


def link_library(path, *containers, source="void demo(void) {}", flags=()):
    """Compile a shared object that holds the containers."""
    text = source + "\n" + (data_statement(*containers, section=".nv_fatbin") if containers else "")
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", path, *flags]
    subprocess.run(command, input=text, text=True, check=True)
    return path
