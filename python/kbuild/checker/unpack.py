"""The engine's reader of fatbins. csrc/gpu/host/fatbins.cpp runs it, and says how it answers."""

import sys

from kbuild.binary.cubin import Cubin
from kbuild.binary.fatbin import FatbinEntry, fatbin_body, read_fatbin
from kbuild.binary.limits import Malformed
from kbuild.binary.unpacking import Unpacker
from kbuild.targets.arch import Arch


def answer(fatbin: bytes, gpu: Arch) -> bytes:
    entries = read_fatbin(fatbin_body(memoryview(fatbin))[0], "whole").entries
    ptx, sass = ([each for each in entries if each.image.kind == kind] for kind in ("ptx", "sass"))
    ptx = [entry for entry in ptx if _arch(entry).ptx_runs_on(gpu)]
    if not ptx:
        held = ", ".join(str(entry.image) for entry in entries) or "nothing"
        wanted = Arch(min(gpu.number, 80))
        return (
            f"refused its fatbin has no PTX that {gpu} can run, only {held}; build it with "
            f"`-gencode arch={wanted.ptx_name},code={wanted.ptx_name}`, or with kbuild's "
            f"`--arch {wanted.dotted}+PTX`"
        ).encode()

    unpack = Unpacker(len(fatbin))
    # Another GPU's machine code is still the best guess at a kernel's registers.
    sass = [entry for entry in sass if _arch(entry).sass_runs_on(gpu)] or sass
    kernels = Cubin(unpack(max(sass, key=_arch))).kernels() if sass else {}
    registers = "".join(f"{name} {used.registers or 0}\n" for name, used in kernels.items())
    return f"{registers}\n".encode() + unpack.whole(max(ptx, key=_arch)) + b"\0"


def _arch(entry: FatbinEntry) -> Arch:
    return Arch.from_name(entry.image.arch)


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(answer(sys.stdin.buffer.read(), Arch(int(sys.argv[1]))))
    except Malformed as error:
        sys.stdout.write(f"refused its fatbin cannot be read: {error}")
