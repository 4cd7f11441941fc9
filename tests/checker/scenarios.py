"""The CUDA programs in programs/: building one, and what its source says of each scenario."""

import re
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import run

PROGRAMS = Path(__file__).with_name("programs")
FLAGS = ("-cudart=shared", "-lineinfo", "-gencode=arch=compute_80,code=compute_80")


class Scenario(NamedTuple):
    program: str
    name: str
    marks: dict[int, str]  # by line, in the kernels that it uses: the kinds that may be found there

    def __str__(self):
        return self.name


def scenarios_of(program):
    source = (PROGRAMS / f"{program}.cu").read_text()
    marks = {
        number: found[1]
        for number, line in enumerate(source.splitlines(), 1)
        if (found := re.search(r"// finds (.*)", line))
    }
    return [Scenario(program, name, marks) for name in re.findall(r"SCENARIO\((\w+)", source)]


def build(toolkit_root, source, folder, *flags):
    """As the manual says, and with a run path to the real runtime, which must lose."""
    libraries, program = toolkit_root / "lib", folder / source.stem
    (folder / "libcudart.so").symlink_to(libraries / "libcudart.so.13")
    linking = [
        f"-L{folder}",
        f"-L{libraries}",
        "-Xlinker",
        f"--disable-new-dtags,-rpath,{libraries}",
    ]
    run(toolkit_root / "bin/nvcc", "--extended-lambda", *flags, *linking, source, "-o", program)
    return program
